## What the sampling kernels share. They have `row`, `peak`, `coldness` and `unit`.

<%def name="mass(keys, logits, entry)">\
(long)token_mass_f32x1(
    token_depth_${logits.type.computed.tag}x1(${logit(keys, logits, entry)}, peak, coldness), unit)\
</%def>

<%def name="logit(keys, logits, entry)">${logits.read(1, "col", col=f"entry_col_{keys.type.tag}x1({entry})")}</%def>

## Moves `rank` on to the first entry that takes `running` past `goal`, but not beyond the one before `end`.
<%def name="walk(keys, logits, entries, end)">\
    for (;; rank++) {
        running += ${mass(keys, logits, f"{entries}[rank]")};
        if (running > goal || rank == ${end} - 1) break;
    }\
</%def>

<%def name="drawn_share(uniform, mass)">\
share_of_${uniform.type.computed.tag}x1(${uniform.read(1, "row")}, ${mass})\
</%def>
