#pragma once

// Reads the attributes that the parser keeps as text.

#include <optional>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

using TextAttributes = std::vector<hlo::TextAttribute>;

/// The entries of `frontend_attributes` among `others`, without their quotes. Nothing if they
/// cannot be read.
std::optional<TextAttributes> FrontendAttributes(const TextAttributes& others);
/// One of those; empty if it is missing.
std::string FrontendAttribute(const TextAttributes& others, std::string_view name);

/// The shapes in which a custom call wants its operands: those of `operand_layout_constraints`, or
/// else the operands' own in a scheduled module and row-major in any other. Nothing if the
/// constraints do not fit the operands, or have a layout that a Shape cannot hold.
std::optional<std::vector<Shape>> OperandLayouts(const hlo::Instruction& call);

/// A tuple of the parameters' shapes and then the result's, from `entry_computation_layout` if that
/// fits the entry, and otherwise as the instructions have them.
Shape EntryLayout(const hlo::Module& module);

}  // namespace chorus::compile
