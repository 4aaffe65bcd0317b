/* Uploaded to any TVM server as a plain shared library. It does what interpreter.py does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 16, PEEK_BYTES = 1 << 20, PLACE_BYTES = 96 };
static const double BEAT_S = 0.05, BABBLE_S = 0.25;

typedef union {
  int64_t integer;
  const char *text;
} Value;

typedef struct {
  const char *path;
  long long job;
  long count;
} Pulse;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

/* What a function leaves for its caller. The server copies a reply after we return. */
static __thread const char *complaint;
static char *reply;

static int fail(const char *message) {
  complaint = message;
  return -1;
}

static char *new_reply(size_t bytes) {
  free(reply);
  return reply = calloc(bytes + 1, 1);
}

static void read_file(const char *path, char *text, size_t bytes) {
  FILE *file = fopen(path, "r");
  text[file ? fread(text, 1, bytes, file) : 0] = 0;
  if (file) fclose(file);
}

static int beat(Pulse *pulse, const char *state) {
  FILE *file = fopen(pulse->path, "a");
  if (!file) return -1;
  fprintf(file, "%lld %d %ld %ld %s\n", pulse->job, getpid(), (long)syscall(SYS_gettid),
          pulse->count++, state);
  return fclose(file);
}

/* Within which a pid has a meaning: one boot of one machine, and one pid namespace. */
static void find_place(char *text) {
  read_file("/proc/sys/kernel/random/boot_id", text, 36);
  text += strlen(text);
  *text++ = '/';
  ssize_t length = readlink("/proc/self/ns/pid", text, 32);
  text[length < 0 ? 0 : length] = 0;
}

static int be_born(Pulse *pulse, const char *birth) {
  char state[1024];
  strcpy(state, birth);
  find_place(state + strlen(state));
  char *stat = state + strlen(strcat(state, " "));
  read_file("/proc/thread-self/stat", stat, 800);
  state[strcspn(state, "\n")] = 0;
  pulse->count = 0;
  return beat(pulse, state);
}

static void pass_time(Pulse *pulse, double seconds, int busy) {
  for (double end = now() + seconds; now() < end; beat(pulse, "running")) {
    double until = now() + BEAT_S < end ? now() + BEAT_S : end;
    for (double left; (left = until - now()) > 0;)
      if (!busy) usleep(left * 1e6);
  }
}

static long long multiply(long long seed, int tile) {
  long long a[SIZE][SIZE], b[SIZE][SIZE], c[SIZE][SIZE] = {{0}}, sum = 0;
  for (int i = 0; i < SIZE; i++)
    for (int k = 0; k < SIZE; k++) {
      a[i][k] = seed + i * k % 7;
      b[i][k] = 1 + (i + 2 * k) % 5;
    }
  for (int start = 0; start < SIZE; start += tile)
    for (int i = 0; i < SIZE; i++)
      for (int k = start; k < start + tile && k < SIZE; k++)
        for (int j = 0; j < SIZE; j++) c[i][j] += a[i][k] * b[k][j];
  for (int i = 0; i < SIZE; i++)
    for (int j = 0; j < SIZE; j++) sum += c[i][j];
  return sum;
}

/* In a server without Python there is no lock to take, and this just spins. */
static void hold_gil(double seconds) {
  int (*take)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
  void (*release)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
  int state = take ? take() : 0;
  for (double end = now() + seconds; now() < end;) continue;
  if (release) release(state);
}

static int stop(double seconds) {
  struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
  struct itimerspec when = {.it_value.tv_sec = seconds < 1 ? 1 : seconds};
  timer_t timer;
  if (timer_create(CLOCK_MONOTONIC, &wake, &timer) || timer_settime(timer, 0, &when, NULL))
    return fail("no timer, so a stop would never end");
  return raise(SIGSTOP);
}

static int leave_a_process(Pulse *pulse, double seconds, int is_daemon) {
  int born[2];
  char mark = '.';
  if (pipe(born)) return fail("no pipe");
  pid_t child = fork();
  if (child == 0) {
    if (is_daemon && (setsid(), fork())) _exit(0);
    if (be_born(pulse, "forked ") || !write(born[1], &mark, 1)) _exit(0);
    /* Like any program that is started, a child keeps only the usual three. */
    for (int descriptor = 3; !is_daemon && descriptor < 1 << 12; descriptor++) close(descriptor);
    pass_time(pulse, seconds, 0);
    _exit(0);
  }
  close(born[1]);
  /* Its first beat must be there before this job can end. */
  ssize_t heard = read(born[0], &mark, 1);
  close(born[0]);
  if (is_daemon && child > 0) waitpid(child, NULL, 0);
  return heard == 1 ? 0 : fail("cannot start a process");
}

static void babble(Pulse *pulse, double seconds) {
  for (double end = now() + seconds, left; (left = end - now()) > 0;) {
    dprintf(1, ".\n");
    dprintf(2, ".\n");
    pass_time(pulse, left < BABBLE_S ? left : BABBLE_S, 0);
  }
}

static int nest(int depth) {
  Dl_info library;
  if (!dladdr((void *)nest, &library)) return fail("cannot find this library");
  char *path = strdup(library.dli_fname);
  int folder = open(dirname(path), O_RDONLY);
  free(path);
  for (int outer; depth-- && !mkdirat(outer = folder, "out", 0777); close(outer))
    folder = openat(outer, "out", O_RDONLY);
  close(folder);
  return depth < 0 ? 0 : fail("cannot nest folders");
}

static int litter(int count) {
  while (count--) {
    char path[4096];
    snprintf(path, sizeof path, "%s/litterXXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (close(mkstemp(path))) return fail("cannot leave a file");
  }
  return 0;
}

static int meddle(void) {
  umask(071);
  setenv("RPCHARNESS_MEDDLED", "1", 1);
  signal(SIGUSR2, SIG_IGN);
  alarm(3600);
  setpriority(PRIO_PROCESS, getpid(), 3);
  return chdir("/proc") ? fail("cannot change folder") : 0;
}

#define CHANGED "an earlier job has changed this process's "

static int inspect(void) {
  char folder[8];
  if (getcwd(folder, sizeof folder) && !strcmp(folder, "/proc")) return fail(CHANGED "folder");
  if (umask(022) == 071) return fail(CHANGED "umask");
  if (getenv("RPCHARNESS_MEDDLED")) return fail(CHANGED "environment");
  if (signal(SIGUSR2, SIG_DFL) == SIG_IGN) return fail(CHANGED "signal handlers");
  if (getpriority(PRIO_PROCESS, 0) == 3) return fail(CHANGED "priority");
  return alarm(0) ? fail(CHANGED "timer") : 0;
}

static int be_careless(const char *operation, long amount) {
  if (!strcmp(operation, "print")) {
    char line[1024];
    memset(line, '.', sizeof line);
    line[sizeof line - 1] = '\n';
    for (long count = amount / sizeof line; count--;)
      if (write(1, line, sizeof line) < 0 || write(2, line, sizeof line) < 0)
        return fail("cannot print");
  } else if (!strcmp(operation, "nest")) {
    return nest(amount);
  } else if (!strcmp(operation, "scribble")) {
    for (int descriptor = 3; descriptor <= amount; descriptor++)
      if (write(descriptor, "debug: i=7", 10) < 0) continue;
  } else if (!strcmp(operation, "close")) {
    for (int descriptor = 3; descriptor <= amount; descriptor++) close(descriptor);
  } else if (!strcmp(operation, "restrict")) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = amount;
    setrlimit(RLIMIT_FSIZE, &limit);
  } else if (!strcmp(operation, "fork")) {
    return fork() < 0 ? fail("cannot fork") : 0;
  } else if (!strcmp(operation, "litter")) {
    return litter(amount);
  } else if (!strcmp(operation, "meddle")) {
    return meddle();
  } else if (!strcmp(operation, "inspect")) {
    return inspect();
  } else {
    return fail("unknown operation");
  }
  return 0;
}

static unsigned exit_block_s;
static void block_exit(void) { sleep(exit_block_s); }

static int obliging_code;
static void oblige(int number) { _exit(obliging_code); }

static int misbehave(Pulse *pulse, const char *operation, double amount) {
  if (!strcmp(operation, "sleep")) pass_time(pulse, amount, 0);
  else if (!strcmp(operation, "spin")) pass_time(pulse, amount, 1);
  else if (!strcmp(operation, "babble")) babble(pulse, amount);
  else if (!strcmp(operation, "hold_gil")) hold_gil(amount);
  else if (!strcmp(operation, "stop")) return stop(amount);
  else if (!strcmp(operation, "ignore")) signal(amount, SIG_IGN);
  else if (!strcmp(operation, "oblige")) obliging_code = amount, signal(SIGTERM, oblige);
  else if (!strcmp(operation, "spawn")) return leave_a_process(pulse, amount, 0);
  else if (!strcmp(operation, "daemonize")) return leave_a_process(pulse, amount, 1);
  else if (!strcmp(operation, "block_exit")) exit_block_s = amount, atexit(block_exit);
  else if (!strcmp(operation, "exit")) _exit(amount);
  else if (!strcmp(operation, "signal")) raise(amount), signal(amount, SIG_DFL), raise(amount);
  else if (!strcmp(operation, "fail"))
    return fail(amount ? strerror(amount) : "this job fails on purpose");
  else return be_careless(operation, amount);
  return 0;
}

/* run(beat_path, job, seed, program) */
static int do_run(const Value *args) {
  Pulse pulse = {args[0].text, args[1].integer, 0};
  if (be_born(&pulse, "born ")) return fail("cannot write the beat file");
  const char *program = args[3].text;
  char operation[16];
  double amount, seconds = 0;
  long long answer = 0;
  size_t padding = 0;
  int length, status = 0;
  for (; !status && sscanf(program, "%15s %lf%n", operation, &amount, &length) == 2;
       program += length) {
    if (!strcmp(operation, "compute")) {
      double began = now();
      answer = multiply(args[2].integer, amount < 1 ? SIZE : amount);
      seconds = now() - began;
    } else if (!strcmp(operation, "take")) {
      pass_time(&pulse, seconds = amount, 0);
    } else if (!strcmp(operation, "pad")) {
      padding = amount;
    } else {
      status = misbehave(&pulse, operation, amount);
    }
  }
  beat(&pulse, "done");
  if (status) return status;
  char *text = new_reply(64 + padding);
  memset(text + sprintf(text, "%lld %.9f ", answer, seconds), 'x', padding);
  return 0;
}

static int do_peek(const Value *args) {
  read_file(args[0].text, new_reply(PEEK_BYTES), PEEK_BYTES);
  return 0;
}

static int do_place(const Value *args) {
  find_place(new_reply(PLACE_BYTES));
  return 0;
}

static int do_erase(const Value *args) {
  unlink(args[0].text);
  new_reply(0);
  return 0;
}

#include "exports.h"

EXPORT(run)
EXPORT(peek)
EXPORT(place)
EXPORT(erase)
