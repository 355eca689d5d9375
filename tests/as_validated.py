"""Holding a dispatched call equal to the program that validation and timing would run for it."""

import kernelrig as kr
from kernelrig.plan import call_arguments
from kernelrig.plan.executable import failed_guard


def program_for(built, *args, out=None, **named):
    """With the layout of its workspace, and its slots but the workspace; or None if it refuses."""
    interface = built._interface
    arguments = call_arguments.read(interface, args, named, out)
    try:
        env = arguments.environment()
        statics = tuple(interface.statics_in(env).items())
        executable, _ = built._executable(arguments.device, statics)
        for spec in interface.outputs:
            spec.layout(env)
        if failed_guard(executable.plan, env):
            return None
        program, layout = executable.packed(env)
    except kr.ArgumentError:
        return None
    filled = {name: array._span for name, array in arguments.arrays.items()}
    filled |= {spec.name: spec.pack(arguments.given[spec.name]) for spec in interface.scalars}
    return program, layout, [filled.get(name) for name in interface.slots]


def check(built, take_steps, *args, out=None, workspace=None, **named):
    """`take_steps` gives what a stand-in was asked to do. Returns the steps, or None if refused."""
    expected = program_for(built, *args, out=out, **named)
    is_served = built.supports(*args, out=out, **named)
    assert is_served == (expected is not None), built.explain(*args, out=out, **named)
    if expected is None:
        return None
    program, layout, slots = expected
    assert built.workspace_nbytes(*args, out=out, **named) == layout.size
    workspace = args[0].device.empty(layout.size, "uint8") if workspace is None else workspace
    take_steps()
    program.run([*slots, workspace._span], 0)
    steps = take_steps()
    for call in (lambda *given, **more: built._call_checked(None, *given, **more), built, built):
        call(*args, out=out, workspace=workspace, **named)
        assert take_steps() == steps
    return steps
