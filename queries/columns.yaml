# Column comments. A name means the same in every view, unless `view.column` says otherwise.
answer: The gold answer.
complete: Whether every sample of the run is finished.
computed: Distinct requests that this run paid for; the rest of `done` was reused.
steps.computed: Whether this run paid for the result.
confidence: Geometry's confidence, from 0 to 1.
continuation: "The exact text that was scored: the option's likeliest spelling, where several are summed."
correct: Whether the prediction is the gold answer, or all of its points are inside the mask; NULL while a request that it needs is pending or failed.
cost: US dollars, with an answer that several samples share counted once. NULL if the price of any is unknown.
steps.cost: US dollars for the request, which several steps may share. NULL if unknown.
created_at: When the run began (UTC).
cut_off: Whether the reply was stopped by the token limit.
dataset: The dataset's name.
device: Where the model ran when the run began.
done: Distinct requests that have a result.
eligible: Whether geometry decides the sample at the run's tau.
encoder_passes: Images put through the vision encoder; requests that share a pass share its count.
entity: "`subject` or `object`."
error: Why the last attempt failed.
failed: Samples with no prediction because a request failed.
run_progress.failed: Distinct requests whose last attempt failed.
family: The relation family, such as `left_right`; `mixed` or `other` where there is no single one.
finished: Samples that need nothing more.
format: The importer or split protocol that made the dataset.
full_margin: Second-lowest NLL minus lowest, on the Full view.
full_prediction: The option with the lowest NLL on the Full view.
geometry_prediction: What the boxes say; NULL where geometry abstains.
grounder: "Who found the boxes: `self`, `annotated` or a model's name."
grounding: "How the boxes were found: `scan`, `boxes`, `detector` or `annotated`."
hard: Whether the subject or object shares its name with another object of the scene graph.
height: Height in pixels.
image_id: The image's id. Intervals take the samples that share one together.
image_keys: Source-qualified ids of the image, such as `coco:139`, which hold across datasets.
image_path: The image's path within the dataset's image folder.
image_root: The dataset's image folder; NULL for the folder beside the database.
image_sha256: SHA-256 of the image file at import.
turn: A message's place in its conversation, from 1.
speaker: Whose message it is, of `system`, `user` and `assistant`. If the assistant's is last, it is a begun answer.
message: A message's text. `<image 1>` stands for the first image of its step's recipe.
shown_sha256: The SHA-256 of the file behind each of a message's images.
files: The further images that a sample's row names, such as a depth map, each with its column's `name`.
images: Every image of a sample that has several, or whose text places one. The other columns describe the first.
lettered: Whether the options are asked as A, B, C.
accepted: Every right answer, where there are several.
own_prompt: The benchmark's own prompt, which is sent as it is.
n_frames: How many frames the sample's video has. NULL for an image.
video_as: "`video` if the model got videos as such, and `images` if it got their frames as images."
frames: The most frames that any video was shown by.
frame_width: The width in pixels of the largest frame that the model received.
frame_height: That frame's height.
imported_at: When the dataset was stored (UTC).
input_tokens: Prompt tokens, the image's included, before any sharing. NULL if unknown.
kind: "`choice`, `statement` or `question`."
last_computed_at: When the run last computed a result (UTC); NULL if it reused them all.
manifest: For a split, how it was made, as JSON.
marker_margin: Second-lowest NLL minus lowest, on the Marker view.
marker_prediction: The option with the lowest NLL on the Marker view.
metadata: The source row's other fields, as JSON.
method: "`seer`, `recap`, `qa`, or the name of a user's method."
model: The evaluated model.
n: Samples, whether answered or not.
n_tokens: "The tokens that `nll` is divided by: those of the option's shortest spelling, or of the continuation."
name: The entity's name in the sample.
nll: "The score that decides: `sum_nll` over `n_tokens`. The lowest wins."
object: The entity that the subject is placed against.
object_bbox: The object's annotated box, [x1, y1, x2, y2].
option: The option's canonical name, such as `left_of` or `yes`.
option_mass: The probability that the model gives to all of the options together. Where it is small, their scores say little.
option_position: The option's place in the question, from 1.
options: The options, in the order shown; canonical names for relations.
oracle: Whether the boxes are the dataset's own annotations.
output_tokens: Tokens scored or generated. NULL if unknown.
refusal: Why a hosted service would not reply.
answered_by: The name that a hosted service was asked for, then the model and provider that it says answered.
pending: Samples with no prediction yet.
run_progress.pending: Distinct requests that have not been tried.
planned: Distinct requests planned so far.
policy: The rule that gave the prediction, such as `full`, `marker`, `seer`, a control, or a user's own.
position: The sample's place in its dataset, from 0.
prediction: The answer given; NULL while a request that the policy needs is pending or failed.
option_spellings.probability: That the reply begins with this spelling, and does not go on into a longer one.
problem: Why the pair is invalid.
prompt: The prompt, before the chat template.
provenance: All that identifies the model, the grounder and the software, as JSON.
question: The question's text, where the source has one.
recipe: How to redraw the view from the original image, as JSON.
relation: A choice's target relation, or the relation that a statement claims.
reply: The generated text, as the model wrote it.
request: The request's content address. Equal requests share one result.
reverse_full_prediction: The Full prediction with subject and object swapped.
reverse_marker_prediction: The Marker prediction with subject, object and their boxes swapped.
revision: The weights' Hub commit, or a digest of a local checkpoint's files.
role: What the request is for, such as `full`, `marker`, `ground`, `ground_subject` or `scan_subject_x0`.
run: The run's name.
sample_id: The sample's id within its dataset.
seconds: Model time; requests of one batch share its time.
settings: The run's settings with defaults filled in, prompt templates included, as JSON.
source: "The evidence that was followed: `geometry`, `full`, `marker` or a control's view."
spelling: The exact text that was scored, with any lead-in.
spelling_logprobs: The log-probability of each token of the spelling.
status: "`done`, `failed` or `pending`; also `unparsed` for a graded reply, `refused` for a service's refusal, and `undecided` where a user's SQL gives no prediction."
subject: The entity whose place is asked about.
subject_bbox: The subject's annotated box, [x1, y1, x2, y2].
sum_nll: Minus the log of the option's probability, summed over any spellings.
summary: Rows read, kept and left out by reason, counts per relation and checksums, as JSON.
tau: The confidence that geometry needs to decide.
token_logprobs: The log-probability of each token of the continuation.
triggered: Whether the reciprocal check applies to the sample.
valid: Whether the subject and object boxes are usable as a pair.
versions: Versions of seerdb and of the libraries that shape scores, as JSON.
width: Width in pixels.
x1: Left edge, in pixels of the upright original.
x2: Right edge.
y1: Top edge.
y2: Bottom edge.
accuracy: Correct answers, in percent of the answered samples.
answered: Those of n that lack no answer. Scores and gains are over these.
baseline_accuracy: The baseline's accuracy on the same answered samples.
annotated: Valid pairs that have annotated boxes to compare with.
answer_position: The gold answer's place among the options, from 1.
both_found: Percent of the annotated pairs whose two boxes both have an IoU of 0.5 or more.
broken: Samples that Full gets right and this policy wrong.
seer_reciprocal.broken: Samples that SEER gets right and the check wrong.
calls_per_sample: Distinct requests, over the answered samples.
changed: Samples whose prediction the check changed.
confidence_below: The bin's upper edge, not included; NULL for the bin of full confidence.
confidence_from: The bin's lower edge.
count: How many were found; 0 is clean.
encoder_passes_per_sample: Distinct views to encode, over the answered samples.
finding: What was counted.
fixed: Samples that Full gets wrong and this policy right.
seer_reciprocal.fixed: Samples that SEER gets wrong and the check right.
full: Accuracy on the Full view, in percent. The word is reserved, so quote it or use `full_accuracy`.
full_accuracy: Accuracy on the Full view, in percent.
gain: Accuracy minus Full's, in points.
geometry_coverage: Percent of samples that geometry decides.
geometry_precision: Percent of geometry's answers that are right.
invariant: The property that is checked.
margin_below: The bin's upper edge, not included; NULL for the last bin.
margin_from: The bin's lower edge.
marker: Accuracy on the Marker view, in percent; an invalid pair keeps the Full answer.
n_options: How many options the question has.
object_iou: Mean IoU of the object's box with its annotation.
other_dataset: The dataset that has some of the same images.
passed: False if the invariant is required and violated.
reciprocal: Accuracy after the reciprocal check, in percent.
required: Whether the protocol that made the dataset promises the invariant.
reused: Percent of the requests that another run paid for.
seconds_per_sample: Model time, over the answered samples. Requests that ran in one batch share its time.
seer: SEER's accuracy, in percent.
share: Percent of the run's answered samples.
shared_images: Images of the dataset that the other has too.
subject_iou: Mean IoU of the subject's box with its annotation.
iou: IoU of the box with its entity's annotation, clipped to the image; NULL without either.
swapped_iou: The same with the other entity's annotation.
seer_blame.unanswered: Samples for which Full, Marker or SEER is failed or pending.
seer_errors.subject_iou: IoU of the subject's box with its annotation.
seer_errors.object_iou: IoU of the object's box with its annotation.
blame: "`invalid_grounding`, `wrong_box`, `swapped_roles`, `decision`, or `unannotated` where the dataset has no boxes to tell by."
errors: Answered samples that SEER got wrong; the next five columns add up to it.
invalid_grounding: Errors on an invalid pair of boxes.
wrong_box: Errors where a box misses its entity, or geometry would have been right with the annotated boxes.
swapped_roles: Errors where each box misses its own entity and is on the other.
decision: Errors made with the right boxes.
unannotated: Errors on a valid pair, with no annotated boxes to judge it by.
subset: "`hard` or `not hard`."
tokens_per_sample: Input and output tokens of the distinct requests, over the answered samples. NULL if any count is unknown.
seer_reciprocal.triggered: Samples that the check applies to.
unanswered: Samples with no prediction, failed or pending.
valid_rate: Percent of the grounded samples with a valid pair.
seer_grounding.answered: Samples that have been grounded.
violations: How often the invariant is broken.
accepted: Samples with the lowest risks, ceil(n * coverage) of them; ties go in dataset order.
aurc: Mean running error, from the lowest risk to the highest; lower is better.
recap_flips.broken: Flips of a right answer.
coverage: The share of samples accepted.
direct_accuracy: The share of direct answers that are right.
direct_answer: "`yes`, `no`, or `all` for both."
direct_fpr: The share of yes among the answers whose truth is no.
error_auroc: AUROC for wrong answers; NULL if all or none are.
recap_flips.fixed: Flips of a wrong answer.
flip_rate: The share of answers that change.
hallucination_auroc: AUROC for a yes where the truth is no; NULL if all or none are.
hallucination_fpr: The share of yes among the accepted samples whose truth is no.
largest_difference: The largest gap between the variant's evidence and the full cache's.
likelihood_calls_per_sample: Scored continuations, two a probe, before any sharing.
low_cost_calls_per_sample: The same for the low-cost variant; NULL unless verified.
margin: NLL(no) minus NLL(yes); the answer is yes from 0 up.
mean: The mean over the templates.
metric: A column of `risk_metrics`.
missing: Samples that lack the risk, because a probe is failed, pending or was not asked.
recap_ablation.n: &having_the_risk Samples that have the risk.
recap_by_family.n: *having_the_risk
recap_by_relation.n: *having_the_risk
recap_curves.n: *having_the_risk
recap_flips.n: *having_the_risk
recap_low_cost.n: *having_the_risk
recap_main.n: *having_the_risk
recap_prompt_agreement.n: *having_the_risk
risk_metrics.n: *having_the_risk
recap_cost.n: Samples with a planned probe, answered or not.
recap_direct.n: Samples whose relation RECAP has probes for.
no_loss: Mean NLL of no.
no_probes: Samples left out because RECAP has no probes for their relation.
no_to_yes: The share of no answers that become yes.
other_template: The second template of the pair.
probe: The probe's name, such as `orig` or `recap_img__claim__left_of`.
risk: The risk's name.
sd: The population standard deviation over the templates.
selective_accuracy: The share of accepted answers that are right.
selective_error: The share of accepted answers that are wrong.
spearman: Spearman's rank correlation; NULL if either risk is constant.
template: "The prompt template: `canonical`, `image`, `careful` or `visible_only`."
value: The risk; higher means reject first.
variant: The method or baseline.
verified: Whether every sample's risks equal the full cache's.
yes_loss: Mean NLL of yes.
yes_to_no: The share of yes answers that become no.
f1: F1 of yes among the yes/no questions, in percent.
rank: The place among the finished runs with the same dataset, n and metric. NULL for an unfinished run.
tokens: Input and output tokens, with an answer that several samples share counted once. NULL if any count is unknown.
refused: Samples that a hosted service refused to answer; they count as wrong.
rule: The grader's rule that read the reply, or why none did.
grader: What read the replies, `standard`, `exact` or a user's own.
repeat_answers.repeat: Which of the sample's replies this is, from 1.
qa_repeats.repeats: Replies asked for each sample.
qa_repeats.answered: Samples whose every repeat is answered. The accuracies are over these.
qa_repeats.mean_accuracy: Percent of their replies that are correct, which is the mean of the repeats' accuracies.
qa_repeats.repeat_sd: Standard deviation of the repeats' accuracies, in points.
qa_repeats.majority_accuracy: Percent of samples on which the answer that most repeats give is correct.
qa_repeats.cut_off_replies: Replies that the token limit ended.
qa_repeats.unparsed_replies: Replies that give no answer.
seer_grounding.refused: Pairs that are invalid because a hosted service refused the grounding request.
qa_repeats.refused_replies: Replies that a hosted service refused.
qa_repeats.failed_replies: Replies whose request failed.
qa_repeats.pending_replies: Replies still to come.
qa_controls.changed: Samples that the control asks differently from `direct`.
qa_controls.gain: "`accuracy` minus `baseline_accuracy`, which is that of `direct`, in points."
qa_controls.fixed: Samples that `direct` gets wrong and this control right.
qa_controls.broken: Samples that `direct` gets right and this control wrong.
unparsed: Replies that cannot be read as an answer; they count as wrong.
yes_rate: Percent of the answered yes/no questions whose answer was yes.
benchmark: The title of the dataset's catalogue entry; NULL if it has none.
field: The metadata field that the row is a category of; NULL in the overall row.
category: That field's value, or `overall`.
benchmark_scores.metric: "`accuracy`, `f1`, `mra`, `caa`, `pointing`, `credit` or another tool's, after `circular` where the score rests on that control."
tool: The other tool that graded the run.
tool_scores.metric: The tool's name for its score.
published: The score that the tool gave, in percent if it is a share.
published_scores: All of the tool's aggregates by name, as it wrote them.
tool_scores.logged: The score of the tool's verdicts on the samples, or its own where only its code can aggregate them.
tool_scores.direct: The score of seerdb's grading of the same replies, aggregated as the verdicts are.
direct_policy: "`direct`, or `circular` where the benchmark's score rests on that control."
disagreements: Samples that one of the two gradings counts as right, and the other not.
score: The benchmark's metric, in percent, with its means over groups.
plain_accuracy: Right answers, in percent of n, with no control and no mean over groups.
official: Whether the run has the whole benchmark, answered, with its authors' controls, prompt and limit.
caveat: Why the score is not official.
point_scores.points: Each point's `x` and `y`, in pixels of the upright image, and its `credit` from 0 to 1.
point_scores.box: The box that was given, as [x1, y1, x2, y2] in those pixels.
point_scores.iou: IoU of that box, clipped to the image, with the gold one.
sample_score: From 0 to 1, the points' mean credit, or whether the box reaches its IoU; NULL while unanswered.
agreement: Percent of cards with the same label on both sheets.
audit: The audit's name.
audit_agreement.kind: &audit_kind "`semantic` or `grounding`."
audit_labels.kind: *audit_kind
audit_agreement.question: &audit_question The sheet's column.
audit_labels.question: *audit_question
card: The card's id.
cannot_tell: Cards on which either sheet says `cannot_tell`, or for boxes `unjudgeable`.
consensus: The group of audited samples.
kappa: Cohen's kappa; NULL if both sheets give one and the same label throughout.
label_a: Sheet A's label.
label_b: Sheet B's label.
mark: "`incomplete`, `oracle`, `borrowed grounder`, `detector`, `judged by`, `tuned`, `leak`, `qualifying rows`, `limited`, `excluded`, `mixed libraries`, `mixed models`, `no valid pair`, `low option mass`, `bad scores`, `earlier boxes` or `dark images`."
detail: The grounder's name, the development data, or how much of the dataset the run has.
run_tuning.chosen: The settings that were chosen, with their values, as JSON.
dev_run: The run that they were chosen on, by the name that it had then.
dev_model: That run's model.
dev_dataset: That run's dataset.
dev_n: That run's samples, when they were chosen.
dev_dataset_n: The samples that its dataset had.
dev_differences: How that run's model and settings differ from this one's.
leaked_images: Images of this run's dataset that the development dataset has too.
recap_main.direct_accuracy: The share of direct answers that are right, among the n samples.
recap_main.direct_fpr: The share of yes among those of the n samples whose truth is no.
seer_by_source.n: &answered Samples that Full, Marker and SEER have all answered.
seer_by_confidence.n: *answered
seer_by_margin.n: Samples whose view has been scored.
evidence_views.height: Height in pixels; NULL where a user's function draws the view.
evidence_views.width: Width in pixels; NULL where a user's function draws the view.
step_answers.margin: Second-lowest NLL minus lowest; NULL for a reply.
step_answers.prediction: The option with the lowest NLL, or the sample's answer that the reply reads as; NULL if none.
reported.name: That of its file, by which it is replaced and deleted.
reported.model: The model, as the file names it.
reported.dataset: The dataset, as the file names it. It need not be in the database.
reported.score: In percent.
reported.source: A citation key, or text.
reported.metric: NULL for the benchmark's own.
plugins.kind: "`method`, `policy`, `risk` or `table`."
plugins.name: Its name; for a method, the one by which its code is found.
plugins.problem: Why it is set aside; NULL while it works.
digest: A digest of the SQL. A run names its method's in `provenance`.
sql: The query.
baseline_correct: Whether the baseline is right; NULL while the sample lacks an answer that is compared.
baseline_prediction: The answer of the method's baseline, such as SEER's `full`; the final answer if it has none.
run_samples.correct: Whether the final answer is right, as tables count it; NULL where the method leaves the sample out.
run_samples.policy: The policy that is the run's final answer.
predictions: "Each policy's answer by its name, as in `predictions['marker']`."
risks: "Each risk by its name, as in `risks['confidence']`."
subject_box: The subject's box as the run found it, with the fields x1, y1, x2 and y2.
object_box: The object's box as the run found it.
is_baseline: Whether this is the policy that gains are measured against.
undecided: Answered samples for which a user's SQL gives no prediction; they count as wrong.
policy_accuracy.broken: Samples that the baseline gets right and this policy wrong.
policy_accuracy.fixed: Samples that the baseline gets wrong and this policy right.
policy_accuracy.gain: Accuracy minus the baseline's, in points.
sample_labels.label: The label's key, `note`, or `excluded` for a sample that tables leave out.
label_value: The label's value, or the note, as text.
labelled_at: When the label was last set (UTC).
agreed_answer: The answer that nearly all runs give.
agreeing_runs: Runs on the dataset whose final answer is that one.
answering_runs: Runs on the dataset that have answered the sample, readably or not.
agreeing_models: Distinct names of models among the agreeing runs.
tag: The tag's key.
tag_value: The tag's value, as text.
tags: The run's tags, as a JSON object.
display_name: What tables call the run.
run_labels.note: The user's note on the run.
former_names: The names that the run had before, oldest first.
launched_at: When the command began to work on the run (UTC).
command: The command line, without secrets.
git_commit: The commit of the repository that the command was given in; NULL outside one.
git_dirty: Whether that repository's tracked files had changes.
