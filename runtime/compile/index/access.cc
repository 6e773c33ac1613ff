#include "chorus/runtime/compile/index/access.h"

#include <algorithm>

#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

constexpr int64_t kMaxStagedBytes = 32 << 10;

bool ReadsEveryElement(const Instruction& instruction) {
  const hlo::Opcode opcode = instruction.opcode();
  return hlo::IsElementwise(opcode) || opcode == kReduce || opcode == kGetTupleElement ||
         (IsView(instruction) && opcode != kSlice);
}

}  // namespace

double OperationCost(const Instruction& instruction) {
  const bool is_float = IsFloat(instruction.shape().type());
  switch (instruction.opcode()) {
    case kParameter:
    case kConstant:
    case kIota:
    case kGetTupleElement:
    case kTuple:
    case kBitcastConvert:
    case kCopy:
    case kDynamicSlice:
      return 0;
    case kDivide:
    case kRemainder:
      return is_float ? 5 : SplatConstant(*instruction.operand(1)) != nullptr ? 4 : 60;
    case kSqrt:
    case kRsqrt:
    case kGather:
      return 8;
    case kExp:
    case kExp2:
    case kExpm1:
    case kLog:
    case kLog2:
    case kLogistic:
    case kTanh:
      return 14;
    case kAcos:
    case kAcosh:
    case kAsin:
    case kAsinh:
    case kAtan2:
    case kAtanh:
    case kCos:
    case kCosh:
    case kErf:
    case kLog1p:
    case kSin:
    case kSinh:
    case kTan:
      return 24;
    case kCbrt:
    case kDigamma:
    case kLgamma:
    case kPower:
      return 80;
    case kSelectAndScatter:
      return 12;
    case kReduce:
    case kReduceWindow:
    case kScatter:
      return instruction.callee()->instruction_count() - instruction.callee()->parameter_count();
    default:
      return IsView(instruction) ? 0 : 1;
  }
}

bool IsStoredInPieces(const Instruction& root) {
  const hlo::Opcode opcode = root.opcode();
  if (IsSubByte(root.shape().type())) return false;
  return opcode == kDynamicUpdateSlice || opcode == kScatter || opcode == kConcatenate ||
         MatchScan(root);
}

std::vector<const Instruction*> Outputs(const hlo::Computation& fused) {
  const Instruction* root = fused.root();
  if (root->opcode() != kTuple) return {root};
  return {root->operands().begin(), root->operands().end()};
}

void AddAccess(std::vector<Access>& accesses, const Access& access) {
  for (Access& known : accesses) {
    if (known.index == access.index) {
      known.covers |= access.covers;
      return;
    }
  }
  accesses.push_back(access);
}

Access AccessModel::Open(const Instruction& owner, Role role, const hlo::Dims& sizes, int parent) {
  nests_.push_back({&owner, role, sizes, parent});
  Access access{{}, parent, true};
  for (size_t d = 0; d < sizes.size(); ++d) {
    access.index.push_back(atoms_.Variable(0, sizes[d] - 1));
    if (sizes[d] == 0) access.covers = false;
    if (sizes[d] <= 1) continue;
    const Loop outer = loops_[access.loop];
    const auto size = static_cast<double>(sizes[d]);
    loops_.push_back({access.index[d].terms()[0].atom, access.loop,
                      static_cast<int>(nests_.size()) - 1, static_cast<int>(d), outer.trips * size,
                      outer.shareable * (role == Role::kResult ? size : 1)});
    access.loop = static_cast<int>(loops_.size()) - 1;
    origins_[loops_.back().variable].loop = access.loop;
  }
  return access;
}

int AccessModel::LoopOf(const Affine& x) const {
  int loop = 0;
  for (const auto& [atom, factor] : x.terms()) {
    loop = std::max(
        loop, atom->kind == Atom::kVariable ? origins_.at(atom).loop : LoopOf(atom->dividend));
  }
  return loop;
}

int AccessModel::LoopOf(const Index& index) const {
  int loop = 0;
  for (const Affine& x : index) loop = std::max(loop, LoopOf(x));
  return loop;
}

bool AccessModel::DependsOn(const Affine& x, const Atom* variable) const {
  return std::ranges::any_of(x.terms(), [&](const Affine::Term& term) {
    if (term.atom->kind != Atom::kVariable) return DependsOn(term.atom->dividend, variable);
    const auto origin = origins_.find(term.atom);
    return term.atom == variable ||
           (origin != origins_.end() &&
            std::ranges::any_of(origin->second.read_at,
                                [&](const Affine& y) { return DependsOn(y, variable); }));
  });
}

void AccessModel::AddRead(const Instruction& instruction, int operand, const Access& access,
                          const Index& inner, std::vector<Read>& reads) {
  OperandElement element = MapOperand(atoms_, instruction, operand, access.index, inner);
  const hlo::Dims& dims = ResultDims(*instruction.operand(operand));
  Index tested = std::move(element.remainders);
  for (size_t d = 0; element.partial && d < dims.size(); ++d) {
    if (!element.index[d].IsWithin(dims[d])) tested.push_back(element.index[d]);
  }
  const int loop = LoopOf(element.index);
  reads.push_back(
      {operand,
       {std::move(element.index), loop, access.covers && ReadsEveryElement(instruction)},
       std::move(tested)});
}

// Variables for the starts of a dynamic slice, an update, a gather or a scatter.
Index AccessModel::Starts(const Instruction& instruction, const Access& access,
                          std::vector<Read>& reads) {
  const hlo::Opcode opcode = instruction.opcode();
  const Shape& whole = instruction.operand(0)->shape();
  const bool indexed = opcode == kGather || opcode == kScatter;
  const hlo::Dims sizes = opcode == kDynamicUpdateSlice ? instruction.operand(1)->shape().dims()
                                                        : IndexedWindowSizes(instruction);
  const hlo::Dims& index_map = instruction.attributes().indexing.index_map;
  Index starts(whole.rank());
  for (int k = 0; k < (indexed ? static_cast<int>(index_map.size()) : whole.rank()); ++k) {
    const int operand = opcode == kScatter  ? ScatterArity(instruction)
                        : opcode == kGather ? 1
                                            : instruction.operand_count() - whole.rank() + k;
    AddRead(instruction, operand, access, {k}, reads);
    const int64_t d = indexed ? index_map[k] : k;
    starts[d] = atoms_.Variable(0, whole.dim(d) - sizes[d]);
    if (starts[d].is_constant()) continue;
    origins_[starts[d].terms()[0].atom] = {reads.back().access.loop, reads.back().access.index};
  }
  return starts;
}

std::vector<AccessModel::Read> AccessModel::Reads(const Instruction& instruction,
                                                  const Access& access) {
  std::vector<Read> reads;
  const hlo::Opcode opcode = instruction.opcode();
  if (opcode == kDynamicSlice || opcode == kGather || opcode == kDynamicUpdateSlice) {
    const Index starts = Starts(instruction, access, reads);
    AddRead(instruction, 0, access, starts, reads);
    if (opcode == kDynamicUpdateSlice) AddRead(instruction, 1, access, starts, reads);
    return reads;
  }
  Access inner{.covers = true};
  if (IsFold(instruction)) {
    inner = Open(instruction, Role::kFold, FoldSizes(instruction), access.loop);
  } else if (opcode == kBitcastConvert &&
             instruction.operand(0)->shape().rank() > instruction.shape().rank()) {
    inner = Open(instruction, Role::kFold, {instruction.operand(0)->shape().dims().back()},
                 access.loop);
  }
  for (int i = 0; i < instruction.operand_count(); ++i) {
    AddRead(instruction, i, access, inner.index, reads);
    // An initial value is read even if the fold is empty, but there is no need to count on it.
    reads.back().access.covers &= inner.covers;
  }
  if (opcode == kSelectAndScatter) {  // Each window that may hold the element is searched.
    hlo::Dims sizes;
    for (const hlo::WindowDim& dim : instruction.attributes().window) sizes.push_back(dim.size);
    const Access offset = Open(instruction, Role::kFold, sizes, inner.loop);
    OperandElement element =
        MapWindow(atoms_, instruction.attributes().window, reads[1].access.index, offset.index);
    reads[0].access = {element.index, offset.loop};
  }
  return reads;
}

std::vector<AccessModel::Read> AccessModel::RootReads(const Instruction& root) {
  if (!IsStoredInPieces(root)) return Reads(root, Open(root, Role::kResult, ResultDims(root)));
  std::vector<Read> reads;
  const auto whole = [&](int operand, Role role) {
    Access access = Open(root, role, root.operand(operand)->shape().dims());
    access.covers = false;
    reads.push_back({operand, access});
    return access;
  };
  if (root.opcode() == kConcatenate) {
    for (int i = 0; i < root.operand_count(); ++i) whole(i, Role::kResult);
  } else if (root.opcode() == kDynamicUpdateSlice) {
    Starts(root, whole(1, Role::kResult), reads);
  } else if (root.opcode() == kScatter) {
    const int first = ScatterArity(root) + 1;
    const Access access = whole(first, Role::kSerialResult);
    for (int i = first + 1; i < root.operand_count(); ++i) reads.push_back({i, access});
    Starts(root, access, reads);
  } else {
    whole(0, Role::kSerialResult);
    reads.push_back({1});
  }
  return reads;
}

std::optional<Access> AccessModel::Stage(const Instruction& instruction,
                                         const std::vector<Access>& accesses) {
  const Shape& shape = instruction.shape();
  if (accesses.empty() || shape.rank() == 0 || IsSubByte(shape.type()) || IsView(instruction) ||
      shape.dims().back() * HostByteWidth(shape.type()) > kMaxStagedBytes) {
    return std::nullopt;
  }
  const Index row(accesses[0].index.begin(), accesses[0].index.end() - 1);
  const int row_loop = LoopOf(row);
  bool covers = false;
  for (const Access& access : accesses) {
    if (access.loop == row_loop || !std::equal(row.begin(), row.end(), access.index.begin())) {
      return std::nullopt;
    }
    covers |= access.covers;
  }
  Access fill = Open(instruction, Role::kStage, {shape.dims().back()}, row_loop);
  fill.index.insert(fill.index.begin(), row.begin(), row.end());
  fill.covers = covers;
  return fill;
}

}  // namespace chorus::compile
