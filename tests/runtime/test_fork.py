"""In a child forked after OpenCL had started, every way into the library raises, and none hangs."""

from tests.support import run_python

CODE = """
    import os, signal, sys, numpy as np, clkern as ck, clkern.cli

    queue, path = ck.default_queue(), os.environ["WEIGHTS"]
    x = ck.to_device(np.ones((4, 8), np.float32))
    weight, plan = ck.pack_weight(x, "int4"), ck.plan(ck.copy, x)
    ck.save_weights(path, {"x": x, "weight": weight})
    stored, empty = plan.to_json(), x[:0]
    calls = [
        "ck.copy(x)", "ck.copy(x, out=x)", "ck.copy(empty)", "ck.softmax(x)", "plan(x)", "weight.dequantize()",
        "weight.scales", "ck.plan(ck.copy, x)", "ck.Plan.from_json(stored, queue)", "ck.tune(ck.copy, x)",
        "ck.save_weights(path, {'x': x})", "ck.save_weights(path, {'weight': weight})", "ck.load_weights(path, queue)",
        "ck.to_device(np.ones(3))", "ck.to_device(np.ones(3), queue)", "ck.to_host(x)", "ck.default_queue()",
    ]
    if hasattr(ck, "capture"):
        with ck.capture(queue) as graph:
            y = ck.copy(x)
        calls += ["graph()", "ck.capture(queue).__enter__()"]
    for call in calls[:5]:
        "softmax" in call or eval(call)
    queue.finish()
    if os.fork() == 0:
        signal.alarm(60)
        for call in calls * 2:
            try:
                print("ran:", call, type(eval(call)), flush=True)
            except ck.ClkernError as error:
                if "forked after OpenCL had started" not in str(error):
                    print("another error:", call, error, flush=True)
            ck.clear_caches()
        print("devices:", clkern.cli.main(["devices"]), flush=True)
        os._exit(0)
    print("child:", os.wait()[1], "parent:", ck.to_host(plan(x)).sum())
"""


def test_every_entry_point_raises_in_the_child_and_the_parent_goes_on(tmp_path):
    result = run_python(CODE, WEIGHTS=tmp_path / "weights")
    assert result.stdout == "devices: 1\nchild: 0 parent: 32.0\n", result.stderr
