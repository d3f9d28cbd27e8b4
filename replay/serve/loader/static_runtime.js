// nvcc links the CUDA runtime statically unless it is told otherwise. In each module that holds such a copy, now or
// once it is loaded, this replaces the runtime's public functions by our stubs before any constructor has run.
// `STUBS` gives the path of the stub library for each CUDA version.

const JUMP_BYTES = 16; // the runtime's functions are aligned to this

// Loading a library from inside the observer would crash, so both are loaded first.
const stubs = new Map(Object.entries(STUBS).map(([cuda, path]) => [Number(cuda), Module.load(path)]));

function definedFunction(module, name) {
  const address = module.findSymbolByName(name);
  const inside = address !== null && address.compare(module.base) > 0 && address.compare(module.base.add(module.size)) < 0;
  return inside ? address : null;
}

function cudaVersion(module) {
  if (definedFunction(module, "cudaGetDeviceProperties_v2")) return 12;
  return definedFunction(module, "__cudaLaunchKernel") ? 13 : null;
}

function replaceRuntime(module) {
  const stub = Object.values(STUBS).includes(module.path) ? undefined : stubs.get(cudaVersion(module));
  if (stub === undefined) return;
  const replaced = new Set();
  for (const { name, address } of stub.enumerateExports()) {
    const original = definedFunction(module, name);
    if (original === null || replaced.has(original.toString())) continue;
    replaced.add(original.toString());
    try {
      Interceptor.replaceFast(original, address);
    } catch {
      // The Interceptor cannot move every prologue aside. We never call the original, so it may be overwritten.
      Memory.patchCode(original, JUMP_BYTES, (code) => {
        const writer = new X86Writer(code, { pc: original });
        writer.putJmpAddress(address);
        writer.flush();
      });
    }
  }
  Interceptor.flush();
}

Process.attachModuleObserver({ onAdded: replaceRuntime });
