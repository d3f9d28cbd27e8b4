// Replaces functions that the loader cannot redirect, in each module that has them, before its constructors run.
//
// - nvcc links the CUDA runtime statically unless it is told otherwise: its public functions go to our stubs.
//   `STUBS` gives the path of the stub library for each CUDA version, and `RUNTIME_MARKS` tells the versions apart.
// - So do those of a math library that was linked statically. `MATH_LIBRARIES` describes each.
// - NVRTC's cubins hold no PTX, so a program that asks for one gets the PTX, which the driver takes in its place.

const JUMP_BYTES = 16; // these functions are aligned to that
const SLOT_BYTES = 48, NEAR_RANGE = 0x7ff00000;
const PTX_FOR_CUBIN = { nvrtcGetCUBIN: "nvrtcGetPTX", nvrtcGetCUBINSize: "nvrtcGetPTXSize" };

// Loading a library from inside the observer would crash, so all are loaded first.
const stubs = new Map(Object.entries(STUBS).map(([cuda, path]) => [Number(cuda), Module.load(path)]));

// Not findExportByName, which opens the module and so runs its constructors too early.
function definedFunction(module, name) {
  const address = module.findSymbolByName(name);
  if (address === null) return null;
  return address.compare(module.base) > 0 && address.compare(module.base.add(module.size)) < 0 ? address : null;
}

// The original is never called, so it is overwritten: the Interceptor cannot move every prologue aside.
function replace(original, replacement) {
  Memory.patchCode(original, JUMP_BYTES, (code) => {
    const writer = new X86Writer(code, { pc: original });
    writer.putJmpAddress(replacement);
    writer.flush();
  });
}

const lazyEntry = Module.load(DRIVER).getExportByName("zluda_trace_enter_lazily");
const kept = []; // Frida frees what no variable holds

// Each function gets a slot of code that leads to stubs/linux/lazy_entry.S. The slots are near enough for a
// jump of 5 bytes, since a short function may be followed at once by other code.
function replaceLazily(module, names, path) {
  const functions = names.map((name) => [name, definedFunction(module, name)]).filter(([, original]) => original);
  const size = Math.ceil((functions.length * SLOT_BYTES) / Process.pageSize) * Process.pageSize;
  const slots = Memory.alloc(size, { near: module.base, maxDistance: NEAR_RANGE - module.size });
  const library = Memory.allocUtf8String(path);
  kept.push(slots, library);
  for (const [index, [name, original]] of functions.entries()) {
    const slot = slots.add(index * SLOT_BYTES), writer = new X86Writer(slot);
    kept.push(Memory.allocUtf8String(name));
    writer.putMovRegAddress("r10", library);
    writer.putMovRegAddress("r11", kept.at(-1));
    writer.putJmpAddress(lazyEntry);
    writer.flush();
    replace(original, slot);
  }
  Memory.protect(slots, size, "r-x");
}

function runtimeVersion(module) {
  return RUNTIME_MARKS.find(([name]) => definedFunction(module, name))?.[1];
}

Process.attachModuleObserver({
  onAdded(module) {
    if (OURS.includes(module.path)) return;
    const cuda = runtimeVersion(module);
    for (const { name, address } of stubs.get(cuda)?.enumerateExports() ?? []) {
      const original = definedFunction(module, name);
      if (original) replace(original, address);
    }
    for (const { marks, names, paths, newest } of MATH_LIBRARIES) {
      if (marks.some((name) => definedFunction(module, name))) replaceLazily(module, names, paths[cuda] ?? newest);
    }
    for (const names of Object.entries(PTX_FOR_CUBIN)) {
      const [original, replacement] = names.map((name) => definedFunction(module, name));
      if (original && replacement) replace(original, replacement);
    }
  },
});
