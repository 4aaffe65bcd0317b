/* TVM's calling conventions, without its headers. EXPORT(name) gives do_name to every release. */

enum { MOST_ARGUMENTS = 4, RAW_STRING = 8 };
typedef int Function(const Value *args);

/* From TVM 0.21 on, each value comes with its type. */
typedef struct {
  int32_t type, padding;
  Value value;
} Any;

static int call(Function *function, const Any *args, int32_t count, Any *result, void *caller) {
  Value values[MOST_ARGUMENTS];
  for (int i = 0; i < count && i < MOST_ARGUMENTS; i++) values[i] = args[i].value;
  if (!function(values)) {
    *result = (Any){RAW_STRING, 0, {.text = reply}};
    return 0;
  }
  /* Through the caller, because a Java server keeps TVM's symbols out of the global scope. */
  Dl_info from;
  void *tvm = dladdr(caller, &from) ? dlopen(from.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void (*set_error)(const char *, const char *) =
      dlsym(tvm ? tvm : RTLD_DEFAULT, "TVMFFIErrorSetRaisedFromCStr");
  if (set_error) set_error("ValueError", complaint);
  if (tvm) dlclose(tvm);
  return -1;
}

/* TVM 0.20 and older fill this in when they load the library. */
void (*__TVMAPISetLastError)(const char *);

/* They let a library return no text, so the last argument names a file for the reply. */
static int old_call(Function *function, const Value *args, int count) {
  if (!function(args)) {
    FILE *file = fopen(args[count - 1].text, "w");
    if (file && (fputs(reply, file) >= 0) & !fclose(file)) return 0;
    fail("cannot write the reply");
  }
  if (__TVMAPISetLastError) __TVMAPISetLastError(complaint);
  return -1;
}

/* TVM 0.21 looks for the bare name, and later releases add the prefix. */
#define EXPORT(name)                                                                       \
  int __tvm_ffi_##name(void *self, const Any *args, int32_t count, Any *result) {          \
    return call(do_##name, args, count, result, __builtin_return_address(0));              \
  }                                                                                        \
  int name(void *, const Any *, int32_t, Any *) __attribute__((alias("__tvm_ffi_" #name))); \
  int old_##name(const Value *args, const int *types, int count) {                         \
    return old_call(do_##name, args, count);                                               \
  }
