## Enough `chains` of vectors `v` that no multiplication waits for the one before it.
<%page args="kernel, v, chains"/>\
// As many float32 multiply-adds as the device can do.
${kernel.signature} {
    ${kernel.pointers}

    const float factor = seeds[${chains}];
% for n in range(chains):
    ${v} sum${n} = seeds[${n}] + get_local_id(0) + ${v.lane_numbers};
% endfor
    for (int step = 0; step < steps; step++) {
% for n in range(chains):
        sum${n} = sum${n} * factor + factor;
% endfor
    }
    ((global ${v} *)out)[get_global_id(0)] = ${" + ".join(f"sum{n}" for n in range(chains))};
}
