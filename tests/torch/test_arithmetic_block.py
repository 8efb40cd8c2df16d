"""An operator's recipe and a compiled model's replay each belong to one arithmetic."""

from tests.support import run_python


def test_a_block_reaches_operators_and_compiled_models():
    code = """
        import torch, clkern, clkern.torch
        from tests.support import GPU_FACTS, queue_as

        facts = {**GPU_FACTS, "compute_units": 1, "half_arithmetic": "stand-in"}
        described = queue_as(clkern.default_queue(), **facts)
        clkern.default_queue = lambda: described
        a = torch.tensor([[2048.0] + [1] * 31] * 32).half().to("opencl")  # half loses the ones
        b = torch.ones(32, 32).half().to("opencl")
        for product in torch.mm, torch.compile(lambda a, b: a @ b, backend="clkern"):
            for name in "float32", "float16", "float32":
                with clkern.arithmetic(name):
                    print({value for _ in range(3) for value in product(a, b).cpu().flatten().tolist()})
    """
    result = run_python(code)
    assert result.stdout.split() == ["{2080.0}", "{2048.0}", "{2080.0}"] * 2, result.stderr
