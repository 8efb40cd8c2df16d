## `settled` is the factor if `is_factor`, and meets the factor's rows. Else it is the errors, and meets its columns.
<%page args="kernel, side, v, vectors, cols, is_factor"/>\
<%namespace name="tiles" file="tiles.mako"/>\
// Sums what the finished panels owe one panel, ${vectors * v.width} rows by ${cols} columns at a time.
${kernel.signature} {
    ${kernel.pointers}

    const int item = get_global_id(0), strip = ${over("item", side // (vectors * v.width))};
    const int row = ${times(modulo("item", side // (vectors * v.width)), vectors * v.width)};
    const int col = strip % ${side // cols} * ${cols}, block = first_block + strip / ${side // cols};
    if (block >= blocks) return;
% for c in range(cols):
    ${v} ${", ".join(f"sum{r}_{c} = 0" for r in range(vectors))};
% endfor

    for (int finished = first_finished; finished < last_finished; finished++) {
        global const float *rows = ${tiles.at("settled", "block", "finished")} + row;
% if is_factor:
        global const float *shares = ${tiles.at("factor", "panel", "finished")} + col;
% else:
        global const float *shares = ${tiles.at("factor", "finished", "panel")} + col * ${side};
% endif
        for (int i = 0; i < ${side}; i++, rows += ${side}, shares += ${side if is_factor else 1}) {
% for r in range(vectors):
            const ${v} x${r} = ${v.load(plus("rows", r * v.width))};
% endfor
% for c in range(cols):
    % for r in range(vectors):
            sum${r}_${c} += x${r} * shares[${c if is_factor else c * side}];
    % endfor
% endfor
        }
    }

    global float *sums = ${tiles.owed("block")} + col * ${side} + row;
% for c in range(cols):
    % for r in range(vectors):
    ${v.store(f"sum{r}_{c}", plus("sums", c * side + r * v.width))};
    % endfor
% endfor
}
