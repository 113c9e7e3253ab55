#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "base/files.h"
#include "store/snapshot_store.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr std::size_t kBytes = 64 << 10;  // A multiple of every memory page size.
constexpr std::size_t kEntryBytes = kBytes + 200;

PageLabel label(Token name, const PageKey& parent = {}) {
  return make_label(parent, std::array{name, name + 1, name + 2});
}

std::string content(const PageLabel& label) {
  std::string bytes(kBytes, '\0');
  for (std::size_t i = 0; i < kBytes; ++i) bytes[i] = static_cast<char>(label.key.words[0] >> (i % 57));
  return bytes;
}

PageOpStatus try_save(SnapshotStore& store, const PageLabel& label) {
  return store.save(label, kBytes, [&](std::span<std::byte> bytes) {
    std::ranges::copy(content(label), reinterpret_cast<char*>(bytes.data()));
  });
}

void save(SnapshotStore& store, const PageLabel& label) {
  ASSERT_EQ(try_save(store, label), PageOpStatus::Done);
  store.flush();
}

// Whether it came back. If it did, it must be right.
bool restores(SnapshotStore& store, const PageLabel& label, std::size_t size = kBytes) {
  bool used = false;
  const PageOpStatus status = store.restore(label, size, [&](std::span<const std::byte> bytes) {
    used = true;
    EXPECT_TRUE(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()) == content(label));
  });
  EXPECT_EQ(used, status == PageOpStatus::Done);
  return used;
}

class Disk : public testing::Test {
 protected:
  // By default only flush() makes it look at what other stores have done.
  std::unique_ptr<SnapshotStore> open(int entries = 100,
                                      std::chrono::milliseconds survey_interval = std::chrono::hours(1)) const {
    return make_disk_store(
        {.directory = dir.path() / "cache", .capacity = entries * kEntryBytes, .survey_interval = survey_interval});
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(dir.path() / "cache/snapshots"), {}}; }

  test::TempDir dir;
};

class EitherStore : public Disk, public testing::WithParamInterface<bool> {
 protected:
  std::unique_ptr<SnapshotStore> make(int entries) const {
    return GetParam() ? open(entries) : make_memory_store(entries * kBytes);
  }
};

TEST_P(EitherStore, GivesBackExactlyWhatWasSaved) {
  const auto store = make(4);
  ASSERT_EQ(try_save(*store, label(1)), PageOpStatus::Done);
  EXPECT_TRUE(restores(*store, label(1))) << "whether or not it is written yet";
  EXPECT_FALSE(restores(*store, label(2)));
  EXPECT_EQ(store->save(label(1), kBytes, [](auto) { ADD_FAILURE() << "saved twice"; }), PageOpStatus::Done);
}

TEST_F(Disk, AStateLargerThanTheBuffersSurvivesARestartBesideItsPage) {
  const PageLabel state = make_state_label(label(1).key, std::array{4, 5});
  constexpr std::size_t kStateBytes = 10 * kBytes;
  {
    const auto store =
        make_disk_store({.directory = dir.path() / "cache", .capacity = 20 * kBytes, .buffer_bytes = kBytes});
    save(*store, label(1));
    const auto fill = [](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{7}); };
    ASSERT_EQ(store->save(state, kStateBytes, fill), PageOpStatus::Done);
  }
  const auto store = open();
  EXPECT_THAT(store->labels(), UnorderedElementsAre(label(1), state));
  std::size_t right = 0;
  store->restore(state, kStateBytes, [&](auto bytes) { right = std::ranges::count(bytes, std::byte{7}); });
  EXPECT_EQ(right, kStateBytes);
  EXPECT_TRUE(restores(*store, label(1)));
}

TEST_P(EitherStore, ConfirmsTheTokensAndTheSize) {
  const auto store = make(4);
  save(*store, label(1));
  save(*store, label(2));
  PageLabel colliding = label(7);
  colliding.key = label(1).key;
  EXPECT_FALSE(restores(*store, colliding));
  EXPECT_FALSE(restores(*store, label(2), kBytes / 2));
}

TEST_P(EitherStore, EvictsTheLeastRecentlyUsedLeaf) {
  const auto store = make(3);
  const PageLabel child = label(2, label(1).key);
  for (const PageLabel& entry : {label(1), child, label(3)}) save(*store, entry);
  EXPECT_TRUE(restores(*store, child));
  save(*store, label(4));
  EXPECT_THAT(store->take_dropped(), UnorderedElementsAre(label(3)));
  save(*store, label(5));
  EXPECT_THAT(store->take_dropped(), UnorderedElementsAre(child));
  save(*store, label(6));
  EXPECT_THAT(store->labels(), UnorderedElementsAre(label(4), label(5), label(6)));
  EXPECT_TRUE(restores(*store, label(6)));
  if (GetParam()) {
    EXPECT_EQ(files().size(), 3);
  }
}

TEST_P(EitherStore, KeepsTheStartOfAChainThatIsTooLongInEitherOrder) {
  std::vector<PageLabel> chain = {label(0)};
  while (chain.size() < 6) chain.push_back(label(0, chain.back().key));
  const auto store = make(3);
  for (const PageLabel& entry : chain) {
    try_save(*store, entry);
    store->flush();
  }
  EXPECT_THAT(store->labels(), UnorderedElementsAre(chain[0], chain[1], chain[2]));
  for (Token name = 1; name < 4; ++name) save(*store, label(name));
  // Eviction from the pool saves a text from its end.
  chain = {label(9)};
  while (chain.size() < 6) chain.push_back(label(9, chain.back().key));
  for (auto entry = chain.rbegin(); entry != chain.rend(); ++entry) save(*store, *entry);
  EXPECT_THAT(store->labels(), UnorderedElementsAre(chain[0], chain[1], chain[2]));
}

TEST_P(EitherStore, RefusesAnEntryLargerThanItself) {
  EXPECT_EQ(try_save(*make(0), label(1)), PageOpStatus::Failed);
}

TEST_P(EitherStore, ClearingDropsEverythingAndMakesRoom) {
  const auto store = make(2);
  for (const PageLabel& entry : {label(1), label(2, label(1).key)}) save(*store, entry);
  store->clear();
  EXPECT_THAT(store->take_dropped(), UnorderedElementsAre(label(1), label(2, label(1).key)));
  EXPECT_FALSE(restores(*store, label(1)));
  for (const PageLabel& entry : {label(3), label(4)}) save(*store, entry);
  EXPECT_THAT(store->take_dropped(), IsEmpty());
  if (GetParam()) {
    EXPECT_EQ(files().size(), 2);
  }
}

INSTANTIATE_TEST_SUITE_P(Stores, EitherStore, testing::Bool(),
                         [](const auto& on_disk) { return on_disk.param ? "Disk" : "Memory"; });

TEST_F(Disk, SurvivesARestartAndIsPrivate) {
  const mode_t mask = ::umask(0);
  ASSERT_EQ(try_save(*open(), label(1)), PageOpStatus::Done);
  ::umask(mask);
  const auto store = open();
  EXPECT_THAT(store->labels(), UnorderedElementsAre(label(1)));
  EXPECT_TRUE(restores(*store, label(1)));
  EXPECT_EQ(fs::status(dir.path() / "cache").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().at(0).parent_path()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().at(0)).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Disk, ASmallerCapAtRestartKeepsTheMostRecentlyUsed) {
  for (Token name = 0; name < 3; ++name) save(*open(), label(name));
  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  EXPECT_TRUE(restores(*open(), label(1)));
  EXPECT_THAT(open(1)->labels(), UnorderedElementsAre(label(1)));
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Disk, ADamagedEntryIsDroppedWithAWarning) {
  save(*open(), label(1));
  const fs::path path = files().at(0);
  const std::string sound(MappedFile(path).text());
  std::vector<std::string> damaged = {"", sound.substr(0, 100), sound.substr(0, sound.size() - 1), sound + "x"};
  for (std::size_t offset = 0; offset < sound.size(); offset += offset < 210 ? 3 : 9973) {
    damaged.push_back(sound);
    damaged.back()[offset] ^= 0x10;
  }
  for (std::size_t i = 0; i < damaged.size(); ++i) {
    auto store = open();
    save(*store, label(1));
    std::ofstream(path, std::ios::binary) << damaged[i];
    testing::internal::CaptureStderr();
    if (i % 2 == 0) store = open();
    EXPECT_FALSE(restores(*store, label(1))) << i;
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("dropped the snapshot"));
    EXPECT_THAT(files(), IsEmpty());
    EXPECT_THAT(store->labels(), IsEmpty());
  }
}

TEST_F(Disk, AForeignEntryIsNeverUsed) {
  const auto expect_dropped = [&](const char* why, const auto& spoil) {
    save(*open(), label(1));
    spoil(files().at(0));
    testing::internal::CaptureStderr();
    EXPECT_THAT(open()->labels(), IsEmpty());
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(why));
    EXPECT_THAT(files(), IsEmpty());
  };
  expect_dropped("format version 2", [](const fs::path& path) { std::fstream(path).seekp(8).put(2); });
  expect_dropped("name does not match",
                 [](const fs::path& path) { fs::rename(path, path.parent_path() / (std::string(32, 'a') + ".twkv")); });
  expect_dropped("another user can write", [](const fs::path& path) { fs::permissions(path, fs::perms::all); });
  expect_dropped("symbolic links", [&](const fs::path& path) {
    fs::rename(path, dir.path() / "elsewhere");
    fs::create_symlink(dir.path() / "elsewhere", path);
  });
  EXPECT_TRUE(fs::exists(dir.path() / "elsewhere"));
}

TEST_F(Disk, RemovesWhatACrashLeftAndNothingElse) {
  const std::string name = "cache/snapshots/" + std::string(32, '0');
  dir.write(name + ".twkv-partial", "half");
  const std::vector<fs::path> others = {dir.write("cache/snapshots/notes.twkv", "mine"),
                                        dir.write(name + ".txt", "mine"),
                                        dir.write("cache/snapshots/" + std::string(32, 'x') + ".twkv", "mine")};
  EXPECT_THAT(open(0)->labels(), IsEmpty());
  EXPECT_THAT(files(), testing::UnorderedElementsAreArray(others));
}

TEST_F(Disk, AFailingDiskCostsOnlyTheEntriesAndWarnsOnce) {
  const auto store = open();
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{kBytes / 2, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  testing::internal::CaptureStderr();
  ::setrlimit(RLIMIT_FSIZE, &small);
  for (Token name = 0; name < 2; ++name) save(*store, label(name));
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("cannot save snapshots"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
  EXPECT_THAT(files(), IsEmpty());
  EXPECT_FALSE(restores(*store, label(0)));
  EXPECT_THAT(store->take_dropped(), UnorderedElementsAre(label(0), label(1)));
  save(*store, label(0));
  EXPECT_TRUE(restores(*store, label(0)));
}

TEST_F(Disk, SavesThatOutrunTheDiskReuseABoundedSetOfBuffers) {
  const auto store = make_disk_store({.directory = dir.path(), .capacity = 1 << 30, .buffer_bytes = 3 * kBytes});
  std::set<const std::byte*> buffers;
  for (Token name = 0; name < 200; ++name) {
    const auto fill = [&](std::span<std::byte> bytes) { buffers.insert(bytes.data()); };
    while (store->save(label(name), kBytes, fill) == PageOpStatus::Busy) store->flush();
  }
  EXPECT_LE(buffers.size(), 2);
  EXPECT_EQ(store->labels().size(), 200);
}

TEST_F(Disk, ADirectoryThatCannotBeUsedIsNamed) {
  dir.write("cache", "a file");
  EXPECT_REFUSED(open(), "cache directory " + (dir.path() / "cache").string());
}

// Each store stands for a process: they have nothing in common but the directory.
using SharedDisk = Disk;

TEST_F(SharedDisk, ARunningStoreAdoptsWhatAnotherWritesWithoutBeingAsked) {
  const auto writer = open(), reader = open(100, std::chrono::milliseconds(1));
  save(*writer, label(1));
  std::vector<PageLabel> adopted;
  while ((adopted = reader->take_adopted()).empty()) std::this_thread::yield();
  EXPECT_THAT(adopted, UnorderedElementsAre(label(1)));
  EXPECT_TRUE(restores(*reader, label(1)));
  EXPECT_THAT(writer->take_adopted(), IsEmpty());
}

TEST_F(SharedDisk, TheCapCountsEveryonesEntriesAndAUseByAnyoneCounts) {
  const auto one = open(3), other = open(3);
  for (Token name = 0; name < 3; ++name) save(*one, label(name));
  for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  other->flush();
  EXPECT_EQ(other->take_adopted().size(), 3);
  EXPECT_TRUE(restores(*one, label(0)));
  other->flush();
  for (Token name = 3; name < 5; ++name) save(*other, label(name));
  EXPECT_EQ(files().size(), 3);
  one->flush();
  EXPECT_THAT(one->labels(), UnorderedElementsAre(label(0), label(3), label(4)));
  EXPECT_THAT(one->take_dropped(), UnorderedElementsAre(label(1), label(2)));
}

TEST_F(SharedDisk, WhatAnotherEvictsIsAQuietMissAndIsWrittenAgain) {
  const auto one = open(), other = open();
  save(*one, label(1));
  other->flush();
  other->clear();
  other->flush();
  testing::internal::CaptureStderr();
  EXPECT_FALSE(restores(*one, label(1)));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), IsEmpty());
  save(*one, label(1));
  EXPECT_TRUE(restores(*open(), label(1)));
}

TEST_F(SharedDisk, ClearingAlsoRemovesWhatAnotherHasJustWritten) {
  const auto one = open(), other = open();
  save(*other, label(1));
  one->clear();
  save(*one, label(2));
  EXPECT_THAT(one->take_adopted(), IsEmpty());
  EXPECT_THAT(open()->labels(), UnorderedElementsAre(label(2)));
}

TEST_F(SharedDisk, AnIdleStoreHearsNothingOfWhatCameAndWent) {
  const auto busy = open(1), idle = open(1);
  for (Token name = 0; name < 5; ++name) {
    save(*busy, label(name));
    idle->flush();
  }
  EXPECT_THAT(idle->take_dropped(), IsEmpty());
  EXPECT_THAT(idle->take_adopted(), UnorderedElementsAre(label(4)));
}

TEST_F(SharedDisk, APartialFileStaysWhileItsWriterLives) {
  const auto store = open();
  const fs::path locked = dir.write("cache/snapshots/" + std::string(32, '0') + ".twkv-partial", "half");
  const fs::path just_made = dir.write("cache/snapshots/" + std::string(32, '1') + ".twkv-partial", "");
  const int writer = ::open(locked.c_str(), O_WRONLY | O_CLOEXEC);
  ASSERT_EQ(::flock(writer, LOCK_EX), 0);
  open();
  EXPECT_THAT(files(), UnorderedElementsAre(locked, just_made));
  ::close(writer);
  store->flush();
  EXPECT_THAT(files(), UnorderedElementsAre(just_made));
  fs::last_write_time(just_made, fs::last_write_time(just_made) - std::chrono::hours(1));
  store->flush();
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(SharedDisk, AStoreThatIsOutOfDescriptorsRemovesNothing) {
  const auto store = open();
  save(*store, label(1));
  EXPECT_TRUE(restores(*store, label(1)));  // Also because UBSan needs a descriptor when it first checks a type.
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{0, usual.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &none);
  const PageOpStatus status = store->restore(label(1), kBytes, [](auto) {});
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(status, PageOpStatus::Failed);
  store->flush();
  EXPECT_TRUE(restores(*store, label(1)));
}

TEST_F(SharedDisk, StoresThatRaceAndRestartGiveOnlyRightBytesAndEndWithinTheCap) {
  constexpr int kCap = 8;
  std::vector<PageLabel> labels;
  labels.reserve(24);
  for (Token name = 0; name < 24; ++name) labels.push_back(label(name, name % 3 == 0 ? PageKey() : labels.back().key));
  std::array<std::unique_ptr<SnapshotStore>, 3> stores;
  std::array<int, 3> hits{};
  testing::internal::CaptureStderr();
  {
    std::vector<std::jthread> threads;
    threads.reserve(stores.size());
    for (std::size_t index = 0; index < stores.size(); ++index) {
      threads.emplace_back([&, index] {
        std::mt19937 random(index);
        for (int step = 0; step < 200; ++step) {
          if (step % 50 == 0) stores[index] = open(kCap, std::chrono::milliseconds(1));
          const PageLabel& entry = labels[random() % labels.size()];
          if (random() % 2 == 0) try_save(*stores[index], entry);
          if (random() % 8 == 0) stores[index]->flush();
          hits[index] += restores(*stores[index], entry) ? 1 : 0;
        }
      });
    }
  }
  // The first round ends the writing, the second the evicting, and the third tells everyone.
  for (int round = 0; round < 3; ++round) {
    for (const auto& store : stores) store->flush();
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(), IsEmpty());
  EXPECT_THAT(hits, testing::Each(testing::Gt(0)));
  EXPECT_LE(files().size(), kCap);
  for (const auto& store : stores) EXPECT_THAT(store->labels(), testing::UnorderedElementsAreArray(open()->labels()));
}

}  // namespace
}  // namespace tickwise
