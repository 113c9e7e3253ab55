#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/clock.h"
#include "program/backend_options.h"
#include "program/batch.h"
#include "program/program.h"

namespace tickwise {

struct OpWork {
  double seconds = 0;
  double operations = 0;  // A multiply-add is two.
  double bytes = 0;       // The least that must cross the memory bus: weights and KV pages once, recurrent state twice.
};

// One run's work for each kind of op, by its index in Op.
using Profile = std::array<OpWork, std::variant_size_v<Op>>;

// Times a back end's ops and counts their work. It allocates only when it is made.
class Profiler {
 public:
  // `page_bytes` has one page's size for each of the program's states.
  Profiler(const Program& program, const BackendOptions& options, std::vector<std::size_t> page_bytes);

  // `batch` stays valid through the run.
  void start(const Batch& batch);
  // Before a stretch of a Part: the time since the last call was another device's.
  void resume(bool only_logit_rows);
  // Charges the time since the last call to the op. For Experts, `expert_rows` says how many rows went to each.
  void finished(const Op& op, std::span<const int> expert_rows);
  // Counts the work of ops that a GPU ran as one graph, and no time. A mixture's rows are taken to spread evenly.
  void finished_together(std::span<const Op> ops);

  const Profile& profile() const { return profile_; }

 private:
  // Of the rows that are still in the pass.
  struct Reach {
    int window = 0;        // That it was counted for.
    double attended = 0;   // Pairs of a row and a position.
    double positions = 0;  // Distinct ones.
  };

  void count(const Op& op, std::span<const int> expert_rows, OpWork& work);
  void keep_logit_rows();
  const Reach& reach(const KvState& state);
  double position_bytes(int state) const;

  const Program& program_;
  BackendOptions options_;
  std::vector<std::size_t> page_bytes_;
  const Batch* batch_ = nullptr;
  bool only_logit_rows_ = false;
  double rows_ = 0;
  std::vector<Reach> reaches_;             // One for each window met so far.
  std::vector<std::uint64_t> last_count_;  // For each page, the count that last met it.
  std::uint64_t count_ = 0;
  Clock::time_point mark_;
  Profile profile_{};
};

}  // namespace tickwise
