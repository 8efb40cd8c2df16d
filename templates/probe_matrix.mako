## Each of `products` is a left and a right block. For each block in turn, `operands` has an array of one `shape`,
## which holds it as it lies in local memory. Each row lacks its last `cut` elements.
<%page args="kernel, fragment, patch, products, shape, cut"/>\
<%namespace name="warp" file="/matrix/warp.mako"/>\
<%namespace name="copies" file="/matrix/copies.mako"/>\
${warp.functions(sum(products, ()))}
${copies.functions()}
% if fragment.element.tag == "f16":

${warp.halves_of_codes()}
% endif

// Small products, by the same copies, loads and instruction as the schedules use.
${warp.signature(is_roomy=True)} {
    ${kernel.pointers}

    ${warp.enter(sum(products, ()), [patch])}
    ${copies.enter(sum(products, ()))}
% if fragment.element.tag == "f16":
    // The product is left out unless these become -8, 0, 7 and 247. No operand is negative.
    if (as_ulong(halves_of_codes(0xff0f0800 + (*operands >> 15), 8)) != 0x5bb847000000c800) return;
% endif
% for product in products:
    % for block in product:
    <%copies:each_task count="${block.chunks}">\
        ${copies.find_chunk(block)}
        const int row = ${"block_k" if block.is_across else "block_line"};
        const int first = ${"block_line" if block.is_across else "block_k"};
        ${copies.copy(block, 0, f"operands + row * {shape[1]} + first", f"{block.shape[1] - cut} - first")}\
    </%copies:each_task>
    operands += ${shape[0] * shape[1]};
    % endfor
    ${copies.commit()}
% endfor
% for left, right in products:
    {
        ${copies.wait(len(products) - 1 - loop.index)}
        ${warp.declare(patch)}
        for (int k = 0; k < ${left.depth}; k += ${fragment.depth}) {
            ${warp.multiply(patch, (left, left.at(f"warp * {patch.rows}", "k")), (right, right.at(0, "k")))}
        }
        const int row = ${plus(loop.index * left.lines, f"warp * {patch.rows}")} + lane_down;
        global ${fragment.sums.one} *corner = results + row * ${patch.cols} + lane_col;
    % for r in range(patch.lane_rows):
        % for c, col in enumerate(patch.lane_cols):
        corner[${r * fragment.lanes_down * patch.cols + col}] = ${patch.cell(r, c)};
        % endfor
    % endfor
    }
% endfor
}
