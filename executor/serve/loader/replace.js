// Replaces functions that the loader cannot redirect, in each module that has them, before its constructors run.
//
// - nvcc links the CUDA runtime statically unless it is told otherwise: its public functions go to our stubs.
//   `STUBS` gives the path of the stub library for each CUDA version, and `RUNTIME_MARKS` tells the versions apart.
// - NVRTC's cubins hold no PTX, so a program that asks for one gets the PTX, which the driver takes in its place.

const JUMP_BYTES = 16; // these functions are aligned to that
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

function runtimeVersion(module) {
  if (Object.values(STUBS).includes(module.path)) return null;
  return RUNTIME_MARKS.find(([name]) => definedFunction(module, name))?.[1];
}

Process.attachModuleObserver({
  onAdded(module) {
    for (const { name, address } of stubs.get(runtimeVersion(module))?.enumerateExports() ?? []) {
      const original = definedFunction(module, name);
      if (original) replace(original, address);
    }
    for (const names of Object.entries(PTX_FOR_CUBIN)) {
      const [original, replacement] = names.map((name) => definedFunction(module, name));
      if (original && replacement) replace(original, replacement);
    }
  },
});
