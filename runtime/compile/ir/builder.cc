#include "chorus/runtime/compile/ir/builder.h"

#include <utility>

#include "chorus/runtime/compile/memory_guard.h"

namespace chorus::compile {
namespace {

void AddIncoming(Value phi, Value value, LLVMBasicBlockRef from) {
  LLVMAddIncoming(phi.ref, &value.ref, &from, 1);
}

std::vector<LLVMValueRef> Refs(std::span<const Value> values) {
  std::vector<LLVMValueRef> refs;
  for (const Value& value : values) refs.push_back(value.ref);
  return refs;
}

}  // namespace

// Opens a scope and makes it current for this object's life.
class Builder::Nested {
 public:
  Nested(Builder& builder, const Scope* parent)
      : first(builder.NewBlock()),
        scope(&builder.scopes_.emplace_back(Scope{&builder, parent->depth + 1, first})),
        previous_(std::exchange(builder.current_, scope)) {}
  ~Nested() { scope->builder->current_ = previous_; }

  const LLVMBasicBlockRef first;
  Scope* const scope;

 private:
  Scope* previous_;
};

size_t Builder::KeyHash::operator()(const Key& key) const {
  size_t hash = reinterpret_cast<size_t>(key.name) + key.detail;
  for (LLVMValueRef operand : key.operands)
    hash = hash * 1000003 + reinterpret_cast<size_t>(operand);
  return hash;
}

Builder::Builder(Target target)
    : target_(std::move(target)),
      context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext("kernels", context_)),
      builder_(LLVMCreateBuilderInContext(context_)) {}

Builder::~Builder() {
  Disposer<LLVMDisposeBuilder>()(builder_);
  Disposer<LLVMContextDispose>()(context_);  // It owns the module.
}

LLVMTypeRef Builder::TypeOf(Type type, int lanes) const {
  LLVMTypeRef lane = type.kind == Type::kVoid      ? LLVMVoidTypeInContext(context_)
                     : type.kind == Type::kPointer ? LLVMPointerTypeInContext(context_, 0)
                     : type.kind == Type::kInt     ? LLVMIntTypeInContext(context_, type.bits)
                     : type.bits == 16             ? LLVMHalfTypeInContext(context_)
                     : type.bits == 32             ? LLVMFloatTypeInContext(context_)
                                                   : LLVMDoubleTypeInContext(context_);
  return lanes == 1 ? lane : LLVMVectorType(lane, lanes);
}

LLVMValueRef Builder::Function(const std::string& name, Type result,
                               std::span<const Type> parameters,
                               absl::FunctionRef<Value(const Values&)> body) {
  std::vector<LLVMTypeRef> types;
  for (Type type : parameters) types.push_back(TypeOf(type));
  function_ = LLVMAddFunction(module_, name.c_str(),
                              LLVMFunctionType(TypeOf(result), types.data(), types.size(), 0));
  LLVMAddAttributeAtIndex(function_, LLVMAttributeFunctionIndex, Attribute("nounwind"));
  stack_block_ = NewBlock();
  const LLVMBasicBlockRef first = NewBlock();
  built_.clear();
  scopes_.clear();
  top_ = current_ = &scopes_.emplace_back(Scope{this, 0, first});

  Values arguments;
  for (Type type : parameters) {
    arguments.push_back({LLVMGetParam(function_, arguments.size()), top_, type});
  }
  const Value returned = body(arguments);
  LLVMBuildBr(At(stack_block_), first);
  returned ? LLVMBuildRet(At(top_->block), returned.ref) : LLVMBuildRetVoid(At(top_->block));
  return function_;
}

void Builder::AddParameterAttribute(int parameter, std::string_view name, uint64_t value) {
  LLVMAddAttributeAtIndex(function_, parameter + 1, Attribute(name, value));
}

LLVMAttributeRef Builder::Attribute(std::string_view name, uint64_t value) const {
  return LLVMCreateEnumAttribute(context_,
                                 LLVMGetEnumAttributeKindForName(name.data(), name.size()), value);
}

Value Builder::Int(Type type, int64_t value) {
  if (type.kind == Type::kFloat) return Float(type, static_cast<double>(value));
  return {LLVMConstInt(TypeOf(type), value, 1), top_, type};
}

Value Builder::Float(Type type, double value) {
  if (type.kind != Type::kFloat) return Int(type, static_cast<int64_t>(value));
  return {LLVMConstReal(TypeOf(type), value), top_, type};
}

Value Builder::Vector(Type type, std::span<const int64_t> values) {
  std::vector<LLVMValueRef> lanes;
  for (int64_t value : values) lanes.push_back(Int(type, value).ref);
  return {LLVMConstVector(lanes.data(), lanes.size()), top_, type, static_cast<int>(lanes.size())};
}

Value Builder::Splat(Value scalar, int lanes) {
  if (scalar.lanes == lanes) return scalar;
  return Pure("splat", lanes, scalar.type, lanes, {&scalar, 1}, [&](LLVMBuilderRef b) {
    LLVMValueRef poison = LLVMGetPoison(TypeOf(scalar.type, lanes));
    LLVMValueRef first = LLVMBuildInsertElement(b, poison, scalar.ref, Int(kInt32, 0).ref, "");
    return LLVMBuildShuffleVector(b, first, poison, LLVMConstNull(TypeOf(kInt32, lanes)), "");
  });
}

Value Builder::Pin(Value value) const {
  value.scope = current_;
  return value;
}

Values Builder::Loop(Scope* parent, Value begin, Value end, const Values& state,
                     absl::FunctionRef<Values(Value, const Values&)> body) {
  const Nested loop(*this, parent);
  const Value i = Phi(loop.first, loop.scope, begin);
  Values phis;
  for (const Value& initial : state) phis.push_back(Phi(loop.first, loop.scope, initial));
  Values next = body(i, phis);
  for (size_t k = 0; k < next.size(); ++k) next[k] = Splat(next[k], state[k].lanes);

  const LLVMBasicBlockRef before = parent->block, last = loop.scope->block, after = NewBlock();
  Value step = i;
  step.ref = LLVMBuildNSWAdd(At(last), i.ref, Int(i.type, 1).ref, "");
  LLVMBuildCondBr(builder_, LLVMBuildICmp(builder_, LLVMIntSLT, step.ref, end.ref, ""), loop.first,
                  after);
  LLVMValueRef enter = LLVMBuildICmp(At(before), LLVMIntSLT, begin.ref, end.ref, "");
  const bool always = enter == Int(kBool, 1).ref;
  always ? LLVMBuildBr(builder_, loop.first) : LLVMBuildCondBr(builder_, enter, loop.first, after);
  AddIncoming(i, begin, before);
  AddIncoming(i, step, last);
  Values results;
  for (size_t k = 0; k < next.size(); ++k) {
    AddIncoming(phis[k], state[k], before);
    AddIncoming(phis[k], next[k], last);
    results.push_back(Phi(after, parent, state[k]));
    AddIncoming(results[k], next[k], last);
    if (!always) AddIncoming(results[k], state[k], before);
  }
  parent->block = after;
  return results;
}

void Builder::For(Value begin, Value end, absl::FunctionRef<void(Value)> body) {
  Loop(current_, begin, end, {}, [&](Value i, const Values&) { return body(i), Values(); });
}

void Builder::Repeat(absl::FunctionRef<Value()> body) {
  Scope* parent = current_;
  const Nested loop(*this, parent);
  const Value again = body();
  LLVMBuildBr(At(parent->block), loop.first);
  parent->block = NewBlock();
  LLVMBuildCondBr(At(loop.scope->block), again.ref, loop.first, parent->block);
}

void Builder::If(Value condition, absl::FunctionRef<void()> then) {
  if (condition.ref == Int(kBool, 1).ref) return Block(then);
  Choose(current_, condition, [&] { return then(), Value(); }, [] { return Value(); });
}

Value Builder::Choose(Scope* parent, Value condition, absl::FunctionRef<Value()> then,
                      absl::FunctionRef<Value()> otherwise) {
  struct Branch {
    Value value;
    LLVMBasicBlockRef first, last;
  };
  const auto build = [&](absl::FunctionRef<Value()> body) {
    const Nested nested(*this, parent);
    const Value value = body();
    return Branch{value, nested.first, nested.scope->block};
  };
  const Branch yes = build(then), no = build(otherwise);
  LLVMBuildCondBr(At(parent->block), condition.ref, yes.first, no.first);
  parent->block = NewBlock();
  LLVMBuildBr(At(yes.last), parent->block);
  LLVMBuildBr(At(no.last), parent->block);
  if (!yes.value) return {};
  const Value result = Phi(parent->block, parent, yes.value);
  AddIncoming(result, yes.value, yes.last);
  AddIncoming(result, no.value, no.last);
  return result;
}

void Builder::Block(absl::FunctionRef<void()> body) {
  Scope* parent = current_;
  const Nested nested(*this, parent);
  body();
  LLVMBuildBr(At(parent->block), nested.first);
  parent->block = nested.scope->block;
}

Value Builder::Stack(int64_t bytes) {
  LLVMValueRef memory = LLVMBuildAlloca(At(stack_block_), LLVMArrayType2(TypeOf(kInt8), bytes), "");
  LLVMSetAlignment(memory, 64);
  return {memory, top_, kPointer};
}

Value Builder::Pure(const char* name, int64_t detail, Type type, int lanes,
                    std::span<const Value> operands,
                    absl::FunctionRef<LLVMValueRef(LLVMBuilderRef)> build) {
  Scope* scope = top_;
  Key key{name, detail, nullptr, {}};
  for (size_t i = 0; i < operands.size(); ++i) {
    key.operands[i] = operands[i].ref;
    scope = Innermost(scope, operands[i].scope);
  }
  key.scope = scope;
  Value& value = built_[key];
  if (!value) value = Emit(scope, type, lanes, build);
  return value;
}

Value Builder::Emit(Scope* scope, Type type, int lanes,
                    absl::FunctionRef<LLVMValueRef(LLVMBuilderRef)> build) {
  return {build(At(scope->block)), scope, type, lanes};
}

LLVMValueRef Builder::BuildIntrinsic(std::string_view name,
                                     std::initializer_list<LLVMTypeRef> overloads,
                                     std::span<const Value> arguments) {
  std::vector<LLVMTypeRef> types = overloads;
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(
      module_, LLVMLookupIntrinsicID(name.data(), name.size()), types.data(), types.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee, Refs(arguments).data(),
                        arguments.size(), "");
}

Value Builder::Call(const std::string& name, Type result, std::span<const Value> arguments) {
  std::vector<LLVMTypeRef> types;
  for (const Value& argument : arguments) types.push_back(TypeOf(argument.type));
  LLVMTypeRef type = LLVMFunctionType(TypeOf(result), types.data(), types.size(), 0);
  LLVMValueRef callee = LLVMGetNamedFunction(module_, name.c_str());
  if (callee == nullptr) callee = LLVMAddFunction(module_, name.c_str(), type);
  return Emit(current_, result, 1, [&](LLVMBuilderRef b) {
    return LLVMBuildCall2(b, type, callee, Refs(arguments).data(), arguments.size(), "");
  });
}

LLVMBasicBlockRef Builder::NewBlock() {
  return LLVMAppendBasicBlockInContext(context_, function_, "");
}

LLVMBuilderRef Builder::At(LLVMBasicBlockRef block) {
  LLVMPositionBuilderAtEnd(builder_, block);
  return builder_;
}

Value Builder::Phi(LLVMBasicBlockRef block, Scope* scope, Value like) {
  return {LLVMBuildPhi(At(block), TypeOf(like.type, like.lanes), ""), scope, like.type, like.lanes};
}

}  // namespace chorus::compile
