## The two ends of the online softmax. A row's `peak` is its largest score so far, its `total` the sum of
## exp(score - peak), and its `sums` the values under the same weights. With `stats` the keys are split.
<%page args="real, sinks, out, stats, lse"/>
<%namespace name="steps" file="steps.mako"/>

## The peak starts finite, so that a row of hidden scores gives exp(-inf) and not exp(NaN).
<%def name="lowest()">${real.scalar.literal(real.scalar.limits[0])}</%def>

## Makes a row's sink its first score. Of all the totals that are added up for the row, only one may count it: that of
## the first split's item which `is_first`.
<%def name="start_with_sink(peak, total, row, is_first=None)">\
% if sinks:
    ${peak} = fmax(${peak}, ${steps.sink(row)});
    if (split == 0${f" && {is_first}" if is_first else ""}) ${total} = ${steps.sink_weight(row, peak)};
% endif
</%def>

## Stores a vector of a finished row. Only a row that sees nothing, not even a sink, has a total of zero.
<%def name="finish(sums, total, row, cut)">\
% if stats:
${steps.write(out, sums, row, "d", cut)}\
% else:
${steps.write(out, f"{total} == 0 ? 0 : {sums} * ({real.scalar.literal(1)} / {total})", row, "d", cut)}\
% endif
</%def>

<%def name="keep_stats(peak, total, row)">\
% if stats:
    ${steps.write_one(stats, peak, row, 0)}
    ${steps.write_one(stats, total, row, 1)}\
% elif lse:
    ${steps.write_one(lse, f"{total} == 0 ? -INFINITY : {peak} + log({total})", row)}\
% endif
</%def>
