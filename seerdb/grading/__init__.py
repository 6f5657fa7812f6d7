"""From a reply to an answer.

`standard` has the rules in their order. They rest on `commitments` and `passages` for what a reply asserts, on `options` and
`amounts` for where it names an answer, and on `language` and `numbers` for how things are written.
`box_replies` reads boxes, and `box_labels` finds them and says whose they are. `places` reads points or a box as an answer.
"""
