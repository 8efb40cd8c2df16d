## Which keys a row sees, and what becomes of its scores. Every schedule passes its scores through `hook`.
## A head has `length` keys. A row sees those from its `since` up to its `until`, unless their `bias` is minus infinity.
<%page args="vec, real, mask, windowed, softcap, block_rows, block_keys"/>

<%def name="since(row)">${f"max(length - behind + {grouped(row)} / gqa_heads, 0)" if windowed else 0}</%def>

<%def name="until(row)">min(length - ahead + ${grouped(row)} / gqa_heads, length)</%def>

## The arguments are C text. `since` counts only with a window, and `bias` only with a mask.
<%def name="sees(key, since, until, bias)">\
% if windowed:
(${key} >= ${since}) & \
% endif
% if mask:
(${bias} != -INFINITY) & \
% endif
(${key} < ${until})\
</%def>

## All that the hook does to a score which is known to be seen, and has no bias.
<%def name="capped(vector, score)">${f"softcap * {capture(_tanh, vector, score)}" if softcap else score}</%def>

## The derivative of `capped`.
<%def name="cap_slope(vector, score)">1 - ${_tanh(vector, score)} * ${_tanh(vector, score)}</%def>

<%def name="_tanh(vector, score)">tanh_${vector.tag}(${score} * (1 / softcap))</%def>

## Masking selects minus infinity and does not add it, so that a hidden key's NaN stays hidden.
<%def name="hook(vector, score, key, since, until, bias)">\
${sees(key, since, until, bias)} ? ${capped(vector, score)}${f" + {bias}" if mask else ""} : \
${vector.constant(-float("inf"))}\
</%def>

## What the mask adds to the scores from `key` on. `line` points to the row of the mask.
<%def name="bias(vector, line, key, count=None)">\
% if mask.type.is_float:
${vector.convert(mask.read_from(line, vector.width, "key", key, count), mask.type)}\
% else:
convert_${vector.mask}(${mask.read_from(line, vector.width, "key", key, count)}) != 0 \
? ${vector.constant(0)} : ${vector.constant(-float("inf"))}\
% endif
</%def>

<%def name="mask_line(row)">${mask.at(head=0, row=row, key=0)}</%def>

## The rest is for a work-item that has a block of rows to itself.

## Rows that share a line of the mask also share a line of `biases`.
<%def name="own_line(r)">${0 if mask.is_broadcast("row") else r}</%def>

<%def name="find_mask_lines()">\
% if mask and mask.is_broadcast("row"):
    global const ${mask.type.stored} *mask_lines[] = {mask};
% elif mask:
    global const ${mask.type.stored} *mask_lines[${block_rows}];
    for (int r = 0; r < ${block_rows}; r++) {
        const int row = min(first_row + r, last_row);
        mask_lines[r] = ${mask_line("row")};
    }
% endif
    const int all_until = ${until("first_row")};
% if windowed:
    const int all_since = ${since("last_row")};
% endif
</%def>

## Opens the loop's body for the block at `key`. No row sees past `count` keys, and every row sees the first `open`.
<%def name="survey()">\
    int count = min(${block_keys}, end - key), open = clamp(all_until - key, 0, count);
% if windowed:
    if (key < all_since) open = 0;
% endif
% if mask:
    ${_survey_mask(1 if mask.is_broadcast("row") else block_rows)}\
% endif
</%def>

<%def name="_survey_mask(lines)">\
    ${real} biases[${lines}][${block_keys}] __attribute__((aligned(64)));
    ${vec} reach = 0, clear = open;
    for (int j = 0; j < count; j += ${vec.width}) {
        ${vec.mask} is_seen = 0, is_changed = 0;
        for (int r = 0; r < ${lines}; r++) {
            const ${vec} bias = ${bias(vec, "mask_lines[r]", "key + j", "count - j")};
            ${vec.vstore("bias", "biases[r] + j")};
            is_seen |= bias != -INFINITY;
            is_changed |= bias != 0;
        }
        const ${vec} at = (${real})j + ${vec.lane_numbers};
        reach = is_seen & (at < (${real})count) ? at + 1 : reach;
        clear = is_changed & (at < clear) ? at : clear;
    }
    count = lane_peak_${vec.tag}(reach);
    if (count == 0) continue;
    open = min(count, (int)-lane_peak_${vec.tag}(-clear));
</%def>
