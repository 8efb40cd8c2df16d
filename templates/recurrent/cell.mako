## One vector of one sequence at one step: `col`, `row` and `step` are declared. A file in cells/ has the arithmetic.
## Its def `forward` is given x0.., sum0.. and state0.., and declares next0.. and the rest of saved0...
## Its def `backward` is given saved0.. and dnext0.., and declares dx0.., dsum0.. and dstate0...
<%page args="cell, cell_file, is_backward, checked, v, kept, gates, x, bias, y, saved, dy, dgates, lengths"/>
<%namespace name="rule" file="${context['cell_file']}"/>

<%def name="compute(count)">\
% if lengths:
    const long length = ${lengths.read(1, "row")};
    % if checked:
    if (length < 0 || length > steps) *bad_length = 1;
    % endif
    if (step >= length) {
        ${pad(count)}\
    } else
% endif
    {
        ${(backward if is_backward else forward)(count)}\
    }
</%def>

<%def name="forward(count)">\
% for part in range(cell.gates):
    const ${v} x${part} = ${x.read(v.width, "col", count, part=part)};
    const ${v} sum${part} = ${" + ".join(a.read(v.width, "col", count, part=part) for a in (gates, bias) if a)};
% endfor
% for part in range(cell.states):
    const ${v} state${part} = ${kept.read(v.width, "col", count, part=part)}, saved${part} = state${part};
% endfor
    ${rule.forward()}\
    ${write(kept, "next{}", cell.states, count)}\
    ${write(y, "next{}", 1, count)}\
    ${write(saved, "saved{}", cell.saved, count)}\
</%def>

<%def name="backward(count)">\
% for part in range(cell.saved):
    const ${v} saved${part} = ${saved.read(v.width, "col", count, part=part)};
% endfor
% for part in range(cell.states):
    ${v} dnext${part} = ${kept.read(v.width, "col", count, part=part)};
% endfor
    dnext0 += ${dy.read(v.width, "col", count)};
    ${rule.backward()}\
    ${write(kept, "dstate{}", cell.states, count)}\
    ${write(gates, "dsum{}", cell.gates, count)}\
% for side in range(cell.gradients):
    ${write(dgates, "dsum{}" if side else "dx{}", cell.gates, count, side)}\
% endfor
</%def>

## Past its length, a sequence keeps its state and gives zeros.
<%def name="pad(count)">\
% if is_backward:
    ${write(gates, v.constant(0), cell.gates, count)}\
    % for side in range(cell.gradients):
    ${write(dgates, v.constant(0), cell.gates, count, side)}\
    % endfor
% else:
    ${write(y, v.constant(0), 1, count)}\
    ${write(saved, v.constant(0), cell.saved, count)}\
% endif
</%def>

<%def name="write(array, value, parts, count, side=0)">\
% for part in range(parts if array else 0):
    ${array.write(value.format(part), v.width, "col", count, part=part, side=side)}
% endfor
</%def>
