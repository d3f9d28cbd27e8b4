// Points each CUDA function at one of the agent's native thunks, as each library is loaded.
// No JavaScript runs when a hooked function is called.

const agent = Process.getModuleByName("libzluda-trace-agent.so");

function native(name, returns, ...parameters) {
  return new NativeFunction(agent.getExportByName(name), returns, parameters, { scheduling: "exclusive" });
}

const plan = native("zluda_trace_plan", "pointer", "pointer", "pointer");
const refused = native("zluda_trace_refused", "void", "pointer");
const mapPlaceholder = native("zluda_trace_map_placeholder", "int", "pointer", "size_t");
const unloaded = native("zluda_trace_unloaded", "void", "pointer", "pointer", "size_t");
const firstJumpTarget = native("zluda_trace_first_jump_target", "uint", "pointer");

// The start of `struct Hook`.
const TARGET = 0, THUNK = 8, ORIGINAL = 16, NEXT = 24;

const FAR_JUMP = 16, NEAR_JUMP = 5, JUMP_RANGE = 0x7ff00000, SLOT = 128;
const pages = [];

function slotNear(target) {
  let page = pages.at(-1);
  const distance = (other) => (other.compare(target) > 0 ? other.sub(target) : target.sub(other));
  if (!page || page.used === Process.pageSize || distance(page.start).compare(JUMP_RANGE) > 0) {
    page = { start: Memory.alloc(Process.pageSize, { near: target, maxDistance: JUMP_RANGE }), used: 0 };
    Memory.protect(page.start, Process.pageSize, "r-x");
    pages.push(page);
  }
  page.used += SLOT;
  return page.start.add(page.used - SLOT);
}

function hasBranchWithin(target, bytes) {
  for (let at = target, count = 0; count < 64; count++) {
    const { groups, operands: [to], next, mnemonic } = Instruction.parse(at);
    if (groups.includes("jump") && to.type === "imm") {
      const offset = ptr(to.value.toString()).sub(target);
      if (!offset.isNull() && offset.compare(bytes) < 0) return true;
    }
    if (mnemonic === "ret" || mnemonic === "jmp") break;
    at = next;
  }
  return false;
}

function startsWithJump(target) {
  const first = Instruction.parse(target);
  return (first.mnemonic === "endbr64" ? Instruction.parse(first.next) : first).mnemonic.endsWith("jmp");
}

// replaceFast overwrites 16 bytes. It refuses a function that ends or calls sooner, breaks one that jumps
// back into them, and follows a leading jump to some other function. All those get a jump of 5 bytes instead,
// to a slot that leads to the thunk and holds what was displaced.
function replaceShort(target, thunk) {
  const slot = slotNear(target);
  let original, moved;
  Memory.patchCode(slot, SLOT, (code) => {
    const writer = new X86Writer(code, { pc: slot }), relocator = new X86Relocator(target, writer);
    writer.putJmpAddress(thunk);
    original = writer.pc;
    do moved = relocator.readOne();
    while (moved < NEAR_JUMP && !relocator.eoi);
    relocator.writeAll();
    writer.putJmpAddress(target.add(moved));
    writer.flush();
  });
  for (let at = target.add(moved); at.compare(target.add(NEAR_JUMP)) < 0; at = Instruction.parse(at).next) {
    if (!["nop", "int3"].includes(Instruction.parse(at).mnemonic)) throw new Error("no room");
  }
  Memory.patchCode(target, NEAR_JUMP, (code) => {
    code.writeU8(0xe9).add(1).writeS32(slot.sub(target.add(NEAR_JUMP)).toInt32());
  });
  return original;
}

function replace(target, thunk, firstJump) {
  if (firstJump < NEAR_JUMP && hasBranchWithin(target, NEAR_JUMP)) throw new Error("it jumps into its start");
  try {
    if (firstJump >= FAR_JUMP && !startsWithJump(target)) return Interceptor.replaceFast(target, thunk);
  } catch {}
  return replaceShort(target, thunk);
}

function install(hook) {
  try {
    const [target, thunk] = [TARGET, THUNK].map((field) => hook.add(field).readPointer());
    hook.add(ORIGINAL).writePointer(replace(target, thunk, firstJumpTarget(hook)));
  } catch {
    refused(hook);
  }
}

function* listFrom(first) {
  for (let hook = first; !hook.isNull(); hook = hook.add(NEXT).readPointer()) yield hook;
}

// Names that share an address follow one another. The first is the one that is patched in.
const hooksAt = new Map();

Process.attachModuleObserver({
  onAdded(module) {
    const first = plan(Memory.allocUtf8String(module.path), module.base);
    if (first.isNull()) return;
    hooksAt.set(module.base.toString(), first);
    let installed = null;
    for (const hook of listFrom(first)) {
      const isAlias = installed?.add(TARGET).readPointer().equals(hook.add(TARGET).readPointer());
      if (isAlias) hook.add(ORIGINAL).writePointer(installed.add(ORIGINAL).readPointer());
      else install((installed = hook));
    }
    Interceptor.flush();
  },

  // Frida would take the addresses to be hooked still when something is next loaded there. Reverting writes
  // to them, and the code is gone by now, so blank pages stand in for it meanwhile.
  onRemoved(module) {
    const first = hooksAt.get(module.base.toString());
    if (!hooksAt.delete(module.base.toString()) || !mapPlaceholder(module.base, module.size)) return;
    for (const hook of listFrom(first)) Interceptor.revert(hook.add(TARGET).readPointer());
    Interceptor.flush();
    unloaded(first, module.base, module.size);
  },
});
