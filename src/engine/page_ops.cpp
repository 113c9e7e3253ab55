#include "engine/page_ops.h"

namespace tickwise {
namespace {

PageOpStatus run_page_op(const PageOp& op, Backend& backend, SnapshotStore* store) {
  switch (op.kind) {
    case PageOp::Kind::Copy:
      backend.copy_page(op.source, op.page);
      return PageOpStatus::Done;
    case PageOp::Kind::Save:
      return store->save(op.label, backend.page_bytes(),
                         [&](std::span<std::byte> bytes) { backend.read_page(op.page, bytes); });
    case PageOp::Kind::Restore:
      return store->restore(op.label, backend.page_bytes(),
                            [&](std::span<const std::byte> bytes) { backend.write_page(op.page, bytes); });
  }
  return PageOpStatus::Failed;
}

PageOpStatus run_state_op(const PageOp& op, Backend& backend, SnapshotStore* store) {
  switch (op.kind) {
    case PageOp::Kind::Copy:
      backend.copy_state(op.source, op.page, op.position);
      return PageOpStatus::Done;
    case PageOp::Kind::Save:
      return store->save(op.label, backend.state_bytes(op.position),
                         [&](std::span<std::byte> bytes) { backend.read_state(op.page, op.position, bytes); });
    case PageOp::Kind::Restore:
      return store->restore(op.label, backend.state_bytes(op.position), [&](std::span<const std::byte> bytes) {
        backend.write_state(op.page, op.position, bytes);
      });
  }
  return PageOpStatus::Failed;
}

}  // namespace

void run_cache_ops(const ModelStep& step, Backend& backend, SnapshotStore* store, const TimeSource& now,
                   ModelStepResult& result) {
  result.page_ops.assign(step.page_ops.size(), {PageOpStatus::Failed});
  result.state_ops.assign(step.state_ops.size(), {PageOpStatus::Failed});
  const auto run_all = [&](std::span<const PageOp> ops, const auto& run, std::span<PageOpResult> results) {
    for (std::size_t i = 0; i < ops.size(); ++i) {
      const double start = now();
      results[i].status = run(ops[i], backend, store);
      results[i].seconds = now() - start;
    }
  };
  run_all(step.page_ops, run_page_op, result.page_ops);
  run_all(step.state_ops, run_state_op, result.state_ops);
}

}  // namespace tickwise
