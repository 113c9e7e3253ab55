"""Builds XGrammar's static library in the cache folder, once for all presets and checkouts. Prints its folder."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from folders import CACHE
from licences import unpack_licences
from pip_download import source_archive

VERSION = "0.2.8"
SHA256 = "8305646fd2b319d6c3003f51a1665e54cbbe9cba1fb636bc41d0b46434ccbb80"
# With XGRAMMAR_LOG_CUSTOMIZE, its errors and warnings go to functions of ours.
DEFINITIONS = ["-DNDEBUG", "-DXGRAMMAR_LOG_CUSTOMIZE=1", "-DXGRAMMAR_ENABLE_CPPTRACE=0"]
FLAGS = ["-std=c++17", "-O2", "-w", "-fPIC", "-fno-semantic-interposition", *DEFINITIONS]
INCLUDES = ["include", "3rdparty/dlpack/include", "3rdparty/picojson"]
LICENCES = {
    "LICENSE": "xgrammar",
    "NOTICE": "xgrammar",
    "3rdparty/dlpack/LICENSE": "dlpack",
    "3rdparty/picojson/picojson.h": "picojson",
}
# We write its grammars ourselves. Unoptimised, the converters that we only have to link compile several times faster.
UNUSED = ["converter_ext/*.cc", "json_schema_converter.cc", "lark_converter.cc", "structural_tag.cc", "testing.cc"]
# Each is a file, a text in it, and what takes its place, in which @ is that text.
PATCHES = [
    # XGrammar cannot be interrupted, so its inner loops get calls to src/grammar/effort.cpp, which throws at a limit.
    ("support/logging.h", "namespace xgrammar {", "@ void CountStep(); void CountGrowth(int amount = 1);"),
    ("support/logging.h", "namespace xgrammar {", "@ void CountBytes(size_t); void CheckHistory(size_t);"),
    ("earley_parser.cc", "EarleyParser::Scan(const ParserState& state, const uint8_t ch) {", "@ CountStep();"),
    ("earley_parser.cc", "RepeatDetector::IsVisited(const ParserState& state) const {", "@ CountStep();"),
    ("earley_parser.cc", "for (const auto& [ref_id, parent_state] : parent_states_map) {", "@ CountStep();"),
    ("earley_parser.cc", "for (const auto& parent_state_iter : parent_states_map) {", "@ CountStep();"),
    ("earley_parser.cc", "return StateEqualForParsing()(s.second, state_)", "CountStep(); @"),
    ("grammar_functor.h", "virtual T VisitExpr(const GrammarExpr& grammar_expr) {", "@ CountStep();"),
    (
        "grammar_builder.cc",
        "GrammarBuilder::AddGrammarExpr(const GrammarExpr& grammar_expr) {",
        "@ CountGrowth(1 + grammar_expr.data_len / 8);",
    ),
    ("fsm.cc", "  int AddState() {", "@ CountGrowth();"),
    ("fsm.cc", "  void AddEdge(int from, int to, int32_t min, int32_t max) {", "@ CountGrowth();"),
    (
        "grammar_compiler.cc",
        "grammar_matcher.GetAdaptiveTokenMask(is_root_rule);",
        "@ CountBytes(sizeof(AdaptiveTokenMask) + MemorySize(cur_adaptive_token_mask_cache));",
    ),
    (
        "support/compact_2d_array.h",
        "int32_t size() const { return static_cast<int32_t>(indptr_.size()) - 1; }",
        "@ size_t Bytes() const { return data_.size() * sizeof(DataType); }",
    ),
    (
        "earley_parser.cc",
        "scanable_state_history_.PushBack(tmp_states_to_be_added_);",
        "@ CheckHistory(scanable_state_history_.Bytes() + rule_id_to_completable_states_.Bytes());",
    ),
    # It would follow repeats of repeats by recursion: without end for root ::= root?, and too deep for a long chain.
    (
        "grammar_functor.cc",
        "const auto& ref_choice = base_grammar_->GetGrammarExpr(ref_rule_body[0]);\n    if (ref_choice.size() == 1",
        "@ && base_grammar_->GetGrammarExpr(ref_choice[0]).type != GrammarBuilder::GrammarExprType::kRepeat",
    ),
    # No more forced text than one draft can use.
    ("grammar_matcher.cc", "while (can_find_next_char) {", "@ if (num_accepted_chars == 128) break;"),
    # States are numbered across all rules, so one table serves where a table for each rule can take gigabytes.
    ("earley_parser.cc", "fsm_state_flags_cache_(grammar->NumRules())", "fsm_state_flags_cache_(1)"),
    ("earley_parser.cc", "fsm_state_flags_cache_[rule_id]", "fsm_state_flags_cache_[0]"),
    ("earley_parser.h", "fsm_state_flags_cache_[rule_id]", "fsm_state_flags_cache_[0]"),
    # Compiling makes a parser for each state, which searches all rules for token budgets, of which we write none, and
    # for captures, which only matter later.
    ("earley_parser.cc", "if (has_budget_rules_ && has_char_budget_rules_)", "if (has_char_budget_rules_)"),
    ("earley_parser.cc", "if (capture_tracking_ && has_hidden_capture_rules_", "@ || initial_state.has_value()"),
]


def archive() -> Path:
    return source_archive("xgrammar", VERSION, SHA256)


def patch(sources: Path) -> None:
    for name, old, new in PATCHES:
        text = (sources / name).read_text(encoding="utf-8")
        if old not in text:
            sys.exit(f"XGrammar's {name} no longer has: {old}")
        (sources / name).write_text(text.replace(old, new.replace("@", old)), encoding="utf-8")


def compile_library(tree: Path, library: Path, jobs: int) -> None:
    unused = {source for pattern in UNUSED for source in (tree / "cpp").glob(pattern)}
    used = {*tree.glob("cpp/*.cc"), *tree.glob("cpp/support/*.cc")} - unused

    def compile_one(source: Path) -> Path:
        name = source.relative_to(tree)
        flags = [*FLAGS, *(f"-I{folder}" for folder in INCLUDES), *(["-O0"] if source in unused else [])]
        subprocess.run(["g++", *flags, "-c", name, "-o", name.with_suffix(".o")], cwd=tree, check=True)
        return source.with_suffix(".o")

    # Of a template's copies, the linker keeps the first, so the optimised ones lead.
    with ThreadPoolExecutor(jobs) as pool:
        objects = list(pool.map(compile_one, [*sorted(used), *sorted(unused)]))
    subprocess.run(["ar", "rcs", library, *objects], check=True)


def build(destination: Path, jobs: int) -> None:
    print(f"Building XGrammar {VERSION} into {destination}, which takes a few minutes, once", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        subprocess.run(["tar", "--no-same-owner", "-xzf", archive(), "-C", scratch], check=True)
        tree, result = scratch / f"xgrammar-{VERSION}", scratch / "result"
        patch(tree / "cpp")
        for folder in INCLUDES[:2]:
            shutil.copytree(tree / folder, result / "include", dirs_exist_ok=True)
        compile_library(tree, result / "libxgrammar.a", jobs)
        result.rename(destination)


def default_jobs() -> int:
    # A compiler takes up to 700 MB here.
    return int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or min(4, len(os.sched_getaffinity(0))))


if __name__ == "__main__":
    recipe = hashlib.sha256(repr([SHA256, FLAGS, UNUSED, PATCHES, platform.machine()]).encode()).hexdigest()
    folder = CACHE / f"xgrammar-{VERSION}-{recipe[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "xgrammar.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            build(folder, default_jobs())
        unpack_licences(archive, LICENCES, folder)
    print(folder)
