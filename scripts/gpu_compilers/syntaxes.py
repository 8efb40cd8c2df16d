"""The instruction sets, as their compilers print them."""

from __future__ import annotations

from scripts.gpu_compilers.assembly import Syntax

INTEL = Syntax(
    instruction=r"((?:\([^)]*\))?\s+[a-z].*)",  # Xe-LP says only in its comment what a message does
    label=r"(\w+):",
    # A backward goto names the way out of its loop first.
    target=r"\b(?:goto\.b +\S+ +\w+|goto|jmpi|while)(?:\.\w+)? +(?:\(\S+\) +)?(\w+)",
    stop=r"^\(W\) +jmpi|\{EOT",
    wait=r"\bsync\.(nop|all)|^\S*\s+nop\b",
    kinds={
        "multiply-adds": r"\bma[dc] \(\S+\) +\S+:h?f ",
        "dots": r"\bdp4a ",
        "matrix": r"\bdpasw?\.",
        "global": r"\b(?:load|store)\w*\.ugm|\bsend\.(?:ugm|dc\d(?!.*0x\w{6}FE\b))",
        "local": r"\b(?:load|store)\w*\.slm|\bsend\.(?:slm|dc\d.*0x\w{6}FE\b)",
        "barriers": r"\bsync\.bar",
    },
    matrix=r"dpas\S* .*{}",
    types={"f16": ":f .*:hf", "bf16": ":f .*:bf", "i8": ":d .*:ub .*:b"},
)
AMD = Syntax(
    instruction=r"\t([a-z][^;]*)",
    label=r" ?(\.?L?BB[\d_]+):",
    target=r"^s_c?branch\w* (\S+)",
    stop=r"^s_(branch|endpgm)",
    wait=r"^s_(waitcnt|wait_|nop|delay_alu|clause|code_end)",
    kinds={
        "multiply-adds": r"\bv_(?:dual_|pk_)?(?:fma|ma[cd])\w*_f(?:16|32)|\bv_dot2\w*_f16",
        "dots": r"\bv_dot4",
        "matrix": r"\bv_wmma",
        "global": r"^(?:global|buffer|flat)_(?:load|store)",
        "local": r"^ds_(?:read|write|load|store)",
        "barriers": r"^s_barrier",
    },
    matrix="v_wmma_{}",
    types={"f16": "f32_16x16x16_f16", "bf16": "f32_16x16x16_bf16", "i8": "i32_16x16x16_iu8"},
    twice=r"^v_(pk_|dot2)",
)
NVIDIA = Syntax(
    instruction=r"\s+/\*\w+\*/\s+(.*);",
    label=r"(\.L_x_\d+):",
    target=r"\b(?:BRA|CALL)\b.*\((\S+)\)",  # a far branch is written as a call
    stop=r"^(BRA `|EXIT|RET)",
    wait=r"\b(NOP|DEPBAR)\b",
    kinds={
        "multiply-adds": r"\b(?:FFMA|HFMA2(?!.*-RZ, RZ))\b",  # with those operands it only sets a constant
        "dots": r"\bIDP\.4A",
        "matrix": r"\b[HI]MMA\b",
        "global": r"\b(?:LDG|STG|LDGSTS)\b",
        "local": r"\b(?:LDS|STS|LDSM)\b",
        "barriers": r"\bBAR\.",
        "wide loads": r"\bLDG\S*\.128",
        "wide stores": r"\bSTG\S*\.128",
    },
    matrix=r"MMA\.{}",
    types={"f16": r"16816\.F32 ", "bf16": r"16816\.F32\.BF16", "i8": r"16832\.S8\.U8"},
    twice="HFMA2",
)
ADRENO = Syntax(
    instruction=r"([a-z(].*)",
    label=r"(l\d+):",
    target=r"#(l\d+)",
    stop=r"\b(jump|end)\b",
    wait=r"\bnop$",
    kinds={
        "multiply-adds": r"\bmad\.f",
        "dots": r"\bdp4acc",
        "global": r"\b(?:ldg|stg)\b",
        "local": r"\b(?:ldl|stl)\b",
        "barriers": r"\bbar\b",
    },
)
MALI = Syntax(
    instruction=r"   (.*)",
    label=r"(l\d+):",
    target=r"#(l\d+)",
    stop=r"^BRANCHZ\.eq\S* 0x0,",
    wait=r"^NOP",
    kinds={
        "multiply-adds": r"^FMA\.",
        "dots": r"^IDP",
        "global": r"^(?:LOAD|STORE)",  # local memory is the same memory, with the same instructions
        "barriers": r"^BARRIER",
    },
    twice="v2f16",
)
