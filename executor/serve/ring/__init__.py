"""Python decides once, and C repeats.

A stub makes a *key* of a call: its export, its thread and context, and the arguments that decide what
happens. A call that the executor has served, and that would come out the same again, gets a *grant* under
that key, in memory that both processes see. From then on the stub finds the grant, and answers by itself. If
the call has work for the device, the stub puts an entry in a ring, and a thread of the worker submits that to
the work's queue. forms.py says which arguments may differ between the repeats, and the stub checks those.

A call that does reach the executor first waits for the ring to be drained, so all calls keep their order. The
executor revokes a grant when something that it rests on changes, stops all work in the ring while Python has
tasks that the work might have to follow, and suspends the ring during a capture and after a fault.
"""
