<%page args="log_probs, targets, input_lengths, target_lengths"/>

## Declares the `length` of `sequence` in frames, and its count of `states`.
<%def name="measure()">\
    const long given_frames = ${input_lengths.read(1, "sequence")};
    const long given_labels = ${target_lengths.read(1, "sequence")};
    const int length = clamp(given_frames, 0L, (long)frames);
    const int states = 2 * clamp(given_labels, 0L, (long)most_states / 2) + 1;
</%def>

## Declares the `label` of `state`, and its `score` at `frame`: NaN if the label is out of range.
<%def name="look_up()">\
    const ulong label = state & 1 ? ${targets.read(1, "place", place="state / 2")} : blank;
    const ${log_probs.type.c} score = label < classes ? ${log_probs.read(1, "label")} : NAN;
</%def>
