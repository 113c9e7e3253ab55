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

}  // namespace

void run_page_ops(std::span<const PageOp> ops, Backend& backend, SnapshotStore* store, const TimeSource& now,
                  std::span<PageOpResult> results) {
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const double start = now();
    results[i].status = run_page_op(ops[i], backend, store);
    results[i].seconds = now() - start;
  }
}

}  // namespace tickwise
