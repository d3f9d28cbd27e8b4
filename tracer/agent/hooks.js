// Points each CUDA function at one of the agent's native thunks, as each library is loaded.
// No JavaScript runs when a hooked function is called.

const agent = Process.getModuleByName("libzluda-trace-agent.so");

function native(name, returns, ...parameters) {
  return new NativeFunction(agent.getExportByName(name), returns, parameters, { scheduling: "exclusive" });
}

const plan = native("zluda_trace_plan", "pointer", "pointer", "pointer");
const refused = native("zluda_trace_refused", "void", "pointer");
const cover = native("zluda_trace_cover", "int", "pointer", "size_t");
const uncover = native("zluda_trace_uncover", "void", "pointer", "pointer", "size_t");

// The start of `struct Hook`.
const TARGET = 0, THUNK = 8, ORIGINAL = 16, NEXT = 24;

function install(hook) {
  const target = hook.add(TARGET).readPointer();
  const thunk = hook.add(THUNK).readPointer();
  try {
    hook.add(ORIGINAL).writePointer(Interceptor.replaceFast(target, thunk));
  } catch {
    // The slower kind of hook needs less room. Under it, the target itself leads to the original.
    hook.add(ORIGINAL).writePointer(target);
    try {
      Interceptor.replace(target, thunk);
    } catch {
      refused(hook);
    }
  }
}

function* listFrom(first) {
  for (let hook = first; !hook.isNull(); hook = hook.add(NEXT).readPointer()) yield hook;
}

const hooksAt = new Map();

Process.attachModuleObserver({
  onAdded(module) {
    const first = plan(Memory.allocUtf8String(module.path), module.base);
    if (first.isNull()) return;
    hooksAt.set(module.base.toString(), first);
    for (const hook of listFrom(first)) install(hook);
    Interceptor.flush();
  },

  // Frida would take the addresses to be hooked still when something is next loaded there. Reverting writes
  // to them, and the code is gone by now, so blank pages stand in for it meanwhile.
  onRemoved(module) {
    const first = hooksAt.get(module.base.toString());
    if (!hooksAt.delete(module.base.toString()) || !cover(module.base, module.size)) return;
    for (const hook of listFrom(first)) Interceptor.revert(hook.add(TARGET).readPointer());
    Interceptor.flush();
    uncover(first, module.base, module.size);
  },
});
