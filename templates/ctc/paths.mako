## Going backward, the frames and the states are both taken from the last to the first.
<%page args="kernel, targets, loss, paths, real, is_backward, checked"/>\
<%namespace name="one" file="sequence.mako"/>\
// For each frame and state, the log-probability of all the paths that ${"leave" if is_backward else "reach"} it.
${kernel.signature} {
    ${kernel.pointers}

    const int sequence = get_group_id(0), item = get_local_id(0);
    const int earlier = ${1 if is_backward else -1};
    ${one.measure()}\
% if checked:
    if (length != given_frames || states / 2 != given_labels) *bad_value = 1;
% endif
    for (int step = 0; step < length; step++) {
        const int frame = ${"length - 1 - step" if is_backward else "step"};
        for (int state = item; state < states; state += ${kernel.local_size[0]}) {
            const int rank = ${"states - 1 - state" if is_backward else "state"};
            ${one.look_up()}\
% if checked:
            if (label >= classes) *bad_value = 1;
% endif
            ${real.c} before = rank < 2 ? 0 : -INFINITY;
            if (step > 0) {
                // A path stays, moves on, or skips the blank between two labels that differ.
                const bool skips = rank >= 2 && (state & 1) && \
${targets.read(1, "place", place="state / 2 + earlier")} != label;
                const ${real.c} stayed = ${earlier("state")};
                const ${real.c} moved = rank >= 1 ? ${earlier("state + earlier")} : -INFINITY;
                const ${real.c} skipped = skips ? ${earlier("state + 2 * earlier")} : -INFINITY;
                ${log_of_sum("stayed", "moved", "skipped")}\
                before = total;
            }
            ${paths.write("before + score", 1, "state")}
        }
% if kernel.local_size[0] > 1:
        barrier(CLK_GLOBAL_MEM_FENCE);
% endif
    }
% if not is_backward:
    for (int frame = 0; frame < frames; frame++) {
        for (int state = (frame < length ? states : 0) + item; state < most_states; state += ${kernel.local_size[0]}) {
            ${paths.write("-INFINITY", 1, "state")}
        }
    }
    if (item == 0) {
        const ${real.c} on_blank = length ? ${last("states - 1")} : states == 1 ? 0 : -INFINITY;
        const ${real.c} on_label = length && states > 1 ? ${last("states - 2")} : -INFINITY;
        ${log_of_sum("on_blank", "on_label")}\
        ${loss.write("0 - total", 1, "sequence")}
    }
% endif
}
<%def name="earlier(state)">${paths.read(1, "state", frame="frame + earlier", state=state)}</%def>\
<%def name="last(state)">${paths.read(1, "state", frame="length - 1", state=state)}</%def>\
<%def name="log_of_sum(first, *others)">\
    ${real.c} peak = ${first};
% for term in others:
    peak = ${term} > peak ? ${term} : peak;
% endfor
    peak = peak == -INFINITY ? 0 : peak;
    const ${real.c} total = peak + log_${real.tag}x1(\
${" + ".join(f"exp_{real.tag}x1({term} - peak)" for term in (first, *others))});
</%def>\
