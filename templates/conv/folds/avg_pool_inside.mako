<%inherit file="avg_pool.mako"/>

<%def name="title()" buffered="True">The mean of each window, without its padding</%def>

<%def name="finish(result, r)" filter="trim" buffered="True">
${result} / (${" * ".join(_cells(axis, r) for axis in axes)})
</%def>

<%def name="_cells(axis, r)" filter="trim" buffered="True">
% if axis.name == along:
convert_${v}(min(lanes_w + ${axis.taps}, (${v.of(i32)})size_w) - max(lanes_w, (${v.of(i32)})0))
% elif axis == tile:
(${v})(min(in_${axis.name} + ${r} * ${axis.stride} + ${axis.taps}, size_${axis.name}) - max(in_${axis.name} + ${r} * ${axis.stride}, 0))
% else:
(${v})(min(in_${axis.name} + ${axis.taps}, size_${axis.name}) - max(in_${axis.name}, 0))
% endif
</%def>
