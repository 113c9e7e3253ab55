// tickwise._native: the C API as Python objects. No thread of the engine ever takes the GIL; they leave mail.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "tickwise/c_api.h"

namespace nb = nanobind;

namespace {

// `call` must not throw.
template <class Call>
void without_gil(const Call& call) {
  PyThreadState* const state = PyEval_SaveThread();
  call();
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python is exiting, and ends this daemon thread by unwinding it, which would abort. It sleeps instead.
    while (true) ::pause();
  }
}

std::atomic<int> busy_threads = 0;

// For work that may free an engine, or that uses one. A daemon thread must finish it before the process exits,
// which destroys the libraries' static objects.
template <class Call>
void work_without_gil(const Call& call) {
  ++busy_threads;
  without_gil([&] {
    call();
    if (--busy_threads == 0) busy_threads.notify_all();
  });
}

void wait_for_busy_threads() {
  while (const int busy = busy_threads) busy_threads.wait(busy);
}

// It must run no Python code: at exit that could end a daemon thread by unwinding, which nanobind does not survive.
[[noreturn]] void raise_error(const char* message, const char* status, const char* code = "", const char* field = "") {
  const auto text = [](const char* bytes) {
    return nb::steal(PyUnicode_DecodeUTF8(bytes, static_cast<Py_ssize_t>(std::strlen(bytes)), "replace"));
  };
  const nb::module_ errors = nb::module_::import_("tickwise._errors");
  const nb::object error = errors.attr("BY_STATUS").attr("get")(status, errors.attr("Error"))(text(message));
  error.attr("status") = text(status);
  error.attr("code") = text(code);
  error.attr("field") = text(field);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void check(tickwise_error* error) {
  if (error == nullptr) return;
  const std::unique_ptr<tickwise_error, decltype(&tickwise_error_free)> owner(error, tickwise_error_free);
  raise_error(tickwise_error_message(error), tickwise_error_status(error), tickwise_error_code(error),
              tickwise_error_field(error));
}

// A forked child has none of the engine's threads, so using a handle there could wait for ever.
void require_process(pid_t owner) {
  if (::getpid() == owner) return;
  raise_error("the LLM was made before a fork: make it in the process that uses it", "UNAVAILABLE", "forked");
}

// For the same reason, a child frees none.
template <class Handle>
std::shared_ptr<Handle> owned(Handle* handle, void (*free)(Handle*)) {
  return {handle, [free, process = ::getpid()](Handle* last) {
            if (::getpid() == process) free(last);
          }};
}

// The readers that have something new, and lines of the log with their levels.
using Mail = std::pair<std::set<std::uintptr_t>, std::vector<std::pair<std::string, std::string>>>;

class Mailbox {
 public:
  void wake(std::uintptr_t reader) {
    const std::lock_guard lock(mutex_);
    mail_.first.insert(reader);
    filled_.notify_one();
  }

  void log(const char* level, const char* message) {
    constexpr std::size_t kMaxUnreadLines = 4096;
    const std::lock_guard lock(mutex_);
    if (mail_.second.size() < kMaxUnreadLines) mail_.second.emplace_back(level, message);
    filled_.notify_one();
  }

  Mail take(bool wait) {
    std::unique_lock lock(mutex_);
    if (wait) filled_.wait(lock, [&] { return !mail_.first.empty() || !mail_.second.empty(); });
    return std::exchange(mail_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  Mail mail_;
};

// One for each process. Never destroyed: a thread still waits on it at exit.
Mailbox* mailbox = nullptr;

void open_mailbox() {
  mailbox = new Mailbox;
  check(tickwise_set_log(
      "info", [](void*, const char* level, const char* line) { mailbox->log(level, line); }, nullptr));
}

Mail take_mail(bool wait) {
  Mail mail;
  without_gil([&] { mail = mailbox->take(wait); });
  return mail;
}

class Generation {
 public:
  explicit Generation(tickwise_generation* handle) : handle_(owned(handle, tickwise_generation_free)) {}

  void wake_reader(std::uintptr_t reader) {
    const auto wake = [](void* id) { mailbox->wake(reinterpret_cast<std::uintptr_t>(id)); };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an id cannot dangle, as a pointer could.
    check(tickwise_on_ready(handle_.get(), wake, reinterpret_cast<void*>(reader)));
  }

  std::optional<std::string> poll() {
    if (!handle_) return std::nullopt;
    require_process(process_);
    check(tickwise_poll(handle_.get(), &event_));
    return event_ != nullptr ? std::optional<std::string>(tickwise_event_json(event_)) : std::nullopt;
  }

  std::vector<float> vector(std::size_t input) const {
    std::size_t size = 0;
    const float* values = tickwise_event_vector(event_, input, &size);
    return {values, values + size};
  }

  void cancel() {
    if (::getpid() == process_) tickwise_cancel(handle_.get());
  }

  void close() {
    event_ = nullptr;
    handle_.reset();
  }

 private:
  std::shared_ptr<tickwise_generation> handle_;
  const tickwise_event* event_ = nullptr;
  pid_t process_ = ::getpid();
};

// `context` is a callable that returns whether to go on.
int report_download(void* context, const char* file, std::uint64_t done, std::uint64_t total) {
  const nb::gil_scoped_acquire gil;
  const nb::handle progress(static_cast<PyObject*>(context));
  try {
    return nb::cast<bool>(progress(nb::bytes(file), done, total)) ? 0 : 1;
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(progress);
    return 0;
  }
}

class Engine {
 public:
  Engine(const nb::bytes& model, const std::string& options, const nb::callable& progress) {
    const char* const source = model.c_str();
    tickwise_engine* handle = nullptr;
    tickwise_error* error = nullptr;
    without_gil([&] { error = tickwise_open(source, options.c_str(), report_download, progress.ptr(), &handle); });
    check(error);
    handle_ = owned(handle, tickwise_close);
  }

  template <auto Submit>
  Generation submit(const std::string& request, std::uintptr_t reader) const {
    std::shared_ptr<tickwise_engine> engine = usable();  // Another thread may close it meanwhile.
    tickwise_generation* handle = nullptr;
    tickwise_error* error = nullptr;
    work_without_gil([&] {
      error = Submit(engine.get(), request.c_str(), &handle);
      engine.reset();
    });
    check(error);
    Generation generation(handle);
    generation.wake_reader(reader);
    return generation;
  }

  template <auto Describe>
  std::string describe() const {
    char* json = nullptr;
    check(Describe(usable().get(), &json));
    return std::unique_ptr<char, decltype(&tickwise_json_free)>(json, tickwise_json_free).get();
  }

  void close() {
    std::shared_ptr<tickwise_engine> engine = std::move(handle_);
    work_without_gil([&] { engine.reset(); });
  }

 private:
  const std::shared_ptr<tickwise_engine>& usable() const {
    if (!handle_) raise_error("the LLM is closed", "UNAVAILABLE", "closed");
    require_process(process_);
    return handle_;
  }

  std::shared_ptr<tickwise_engine> handle_;  // Guarded by the GIL.
  pid_t process_ = ::getpid();
};

}  // namespace

NB_MODULE(_native, module) {
  // A program may exit while a daemon thread holds a stream.
  nb::set_leak_warnings(false);
  Py_AtExit(wait_for_busy_threads);
  ::pthread_atfork(nullptr, nullptr, [] { busy_threads = 0; });
  module.def("version", [] { return tickwise_version(); });
  module.def("open_mailbox", open_mailbox);
  module.def("take_mail", take_mail);
  nb::class_<Generation>(module, "Generation")
      .def("poll", &Generation::poll)
      .def("vector", &Generation::vector)
      .def("cancel", &Generation::cancel)
      .def("close", &Generation::close);
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const nb::bytes&, const std::string&, const nb::callable&>())
      .def("generate", &Engine::submit<tickwise_generate>)
      .def("chat", &Engine::submit<tickwise_chat>)
      .def("embed", &Engine::submit<tickwise_embed>)
      .def("rerank", &Engine::submit<tickwise_rerank>)
      .def("stats", &Engine::describe<tickwise_stats>)
      .def("backend", &Engine::describe<tickwise_backend>)
      .def("model", &Engine::describe<tickwise_model>)
      .def("close", &Engine::close);
}
