## Draws a token from the `keep` ranked entries of each row. A group takes a row, and each item a part of it.
<%page args="kernel, keys, logits, uniform, tokens, has_nucleus, has_min_p"/>\
<%namespace name="steps" file="steps.mako"/>\
// Finds the ranked token at which the running mass passes the row's uniform share.
${kernel.signature} {
    ${kernel.pointers}

    const int row = get_group_id(0);
    global const ${keys.entry} *entries = (global const ${keys.entry} *)ranked + (long)row * keep;
    const ${logits.type.c} peak = ${logit("*entries")};
% if kernel.local_size == (1,):
    const int first = 0, last = keep;
    ulong kept;
% else:
    const int local_id = get_local_id(0), part = (keep - 1) / ${kernel.local_size[0]} + 1;
    const int first = local_id * part, last = min(first + part, keep);
    local ulong kept, parts[${kernel.local_size[0]}];
% endif
    ulong own = 0;
    for (int rank = first; rank < last; rank++) own += ${mass("entries[rank]")};
% if kernel.local_size == (1,):
    const ulong before = 0, total = own;
% else:
    parts[local_id] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    ulong before = 0, total = 0;
    for (int other = 0; other < ${kernel.local_size[0]}; other++) {
        before += other < local_id ? parts[other] : 0;
        total += parts[other];
    }
% endif
% if has_min_p:
    ${sum_likely()}
% endif

% if has_nucleus:
    ulong goal = mul_hi(nucleus, total);
    <%self:where_passed>kept = running;</%self:where_passed>
    % if kernel.local_size != (1,):
    barrier(CLK_LOCAL_MEM_FENCE);
    % endif
    goal = ${steps.drawn_share(uniform, "kept", has_min_p)};
% else:
    const ulong goal = ${steps.drawn_share(uniform, "total", has_min_p)};
% endif
    <%self:where_passed>${tokens.write(f"entry_col_{keys.type.tag}x1(entries[rank])", 1, "row")}</%self:where_passed>
}
<%def name="logit(entry)">${logits.read(1, "col", col=f"entry_col_{keys.type.tag}x1({entry})")}</%def>\
<%def name="mass(entry)">\
(long)token_mass_f32x1(token_depth_${logits.type.computed.tag}x1(${logit(entry)}, peak, inverse_temperature), unit)\
</%def>\
<%def name="sum_likely()">\
    ulong likely = 0;
    for (int rank = first; rank < last; rank++) {
        const long mass = ${mass("entries[rank]")};
        if (mass < min_p * unit) break;
        likely += mass;
    }
% if kernel.local_size != (1,):
    local ulong likely_parts[${kernel.local_size[0]}];
    likely_parts[local_id] = likely;
    barrier(CLK_LOCAL_MEM_FENCE);
    likely = 0;
    for (int other = 0; other < ${kernel.local_size[0]}; other++) likely += likely_parts[other];
% endif
</%def>\
<%def name="where_passed()">\
    if (before <= goal && goal < before + own) {
        int rank = first;
        ulong running = before;
        for (;; rank++) {
            running += ${mass("entries[rank]")};
            if (running > goal || rank == last - 1) break;
        }
        ${caller.body()}
    }\
</%def>\
