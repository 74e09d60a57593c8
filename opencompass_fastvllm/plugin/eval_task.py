"""OpenCompass's scoring tasks, changed to grade only answers, against the rows that were asked.

Saved configs name this module.
"""

import contextlib
import inspect
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from datasets import concatenate_datasets
from opencompass.registry import TASKS
from opencompass.tasks import OpenICLEvalTask
from opencompass.tasks.openicl_eval_watch import OpenICLEvalWatchTask
from opencompass.tasks.subjective_eval import SubjectiveEvalTask
from opencompass.utils import build_dataset_from_cfg, dataset_abbr_from_cfg, get_logger

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.plugin import answer_rows, asked_rows, hooks, output_lists, own_stripping
from opencompass_fastvllm.plugin.config import ScoresAnswers, files_of
from opencompass_fastvllm.plugin.confinement import confining
from opencompass_fastvllm.plugin.evaluator import AnswerText, our_evaluators
from opencompass_fastvllm.plugin.hooks import Original
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.results.results_file import SCORING_VERSION, STAMP, WHOLE_OUTPUTS
from opencompass_fastvllm.settings.datasets import own_evaluator_of, parts_named
from opencompass_fastvllm.storage.rows import Output, with_whole_outputs
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.traces.formats import Format
from opencompass_fastvllm.traces.guessing import guess_format

log = logging.getLogger(__name__)


class PluginTask:
    """Runs a scoring task's process on this package's class, and a model's code in the sandbox."""

    model_cfgs: list[Any]
    dataset_cfgs: list[list[Any]]

    def get_command(self, cfg_path: str, template: str) -> str:
        command: str = super().get_command(cfg_path, template)  # type: ignore[misc]
        # OpenCompass runs the file that defines its task, which would build its own class.
        script = inspect.getfile(super().get_command)  # type: ignore[misc]
        return command.replace(script, f"-m {__package__}.eval_main {type(self).__name__}")

    def run(self) -> None:
        terminal.forward_logs_to(get_logger())
        with confining(self.model_cfgs, list(itertools.chain(*self.dataset_cfgs))):
            super().run()  # type: ignore[misc]


class WholeOutputEvalTask(PluginTask, OpenICLEvalTask):
    """`OpenICLEvalTask` on the rows that were asked, with a row's several outputs as repeats."""

    dataset_cfg: Any

    def _score(self) -> None:
        self._per_row = 1  # how many repeats the outputs of one row were split into
        super()._score()

    def _load_and_preprocess_test_data(self) -> Any:
        dataset = self.dataset_cfg
        files = files_of(RunFolder(Path(self.work_dir)), self.model_cfg, dataset)
        if not files.prediction_parts():
            raise StorageError(
                f"{dataset_abbr_from_cfg(dataset)} has no predictions to score, since its "
                "generation has not finished."
            )
        asked = asked_rows.load_asked_rows(files.prediction_parts(), dataset_abbr_from_cfg(dataset))
        self._has_copy = asked is not None
        if asked is None:
            self._rows = build_dataset_from_cfg(dataset).test
        else:
            self._rows = asked
            if not asked_rows.is_unchanged(dataset, asked):
                asked_rows.give_rows_to_judges(self.eval_cfg, dataset, asked)
                log.warning(
                    "%s: its data changed after generation began. The score is from the rows as "
                    "they were asked. Start a new run to score the new ones.",
                    dataset_abbr_from_cfg(dataset),
                )
        with self._reading({"type": SimpleNamespace, "test": self._rows}):
            return super()._load_and_preprocess_test_data()

    def _load_predictions(self) -> tuple[Any, Any]:
        rows = list(map(with_whole_outputs, super()._load_predictions()[0]))
        texts = [row["prediction"] for row in rows] if "prediction" in rows[0] else None
        if not self._has_copy:
            asked_rows.refuse_moved_rows(self.dataset_cfg, self._rows, rows)
        size = (self.model_cfg.get("generation_kwargs") or {}).get("num_return_sequences", 1)
        if not (size > 1 and texts and output_lists.holds_lists(texts, size)):
            return rows, texts
        evaluator, first_row = self.eval_cfg["evaluator"], self._rows.select([0])
        if output_lists.takes_lists(evaluator, texts[0], first_row, self.output_column):
            return rows, texts
        self._per_row = size
        split = [single for row in rows for single in output_lists.split_row(row)]
        rows = output_lists.as_repeats(split, size)
        return rows, [row["prediction"] for row in rows]

    def _evaluate_predictions(self, texts: Any, test_set: Any, rows: Any) -> Any:
        if self._per_row == 1:
            return super()._evaluate_predictions(texts, test_set, rows)
        repeated = concatenate_datasets([test_set] * self._per_row)
        repeats = self.dataset_cfg.get("n", 1) * self._per_row
        with self._reading({**self.dataset_cfg, "n": repeats}):
            return super()._evaluate_predictions(texts, repeated, rows)

    def _save_results(self, result: dict[str, Any]) -> None:
        stamp = result.get(STAMP, {"scoring_version": WHOLE_OUTPUTS})
        super()._save_results({**result, STAMP: stamp})

    @contextlib.contextmanager
    def _reading(self, dataset: dict[str, Any]) -> Iterator[None]:
        """Show OpenCompass's own methods another dataset config."""
        original, self.dataset_cfg = self.dataset_cfg, dataset
        try:
            yield
        finally:
            self.dataset_cfg = original


class ReadsAnswers(ScoresAnswers):
    """Removes the thinking from outputs in `mmengine.load`, where tasks and judges read them."""

    work_dir: str
    model_cfgs: list[Any]
    dataset_cfgs: list[list[Any]]

    def run(self) -> None:
        self._begin_dataset()
        with hooks.loading_files(self._load), hooks.finding_postprocessors(self._postprocessor):
            super().run()  # type: ignore[misc]

    def _load(self, load: Original, file: Any, *args: Any, **kwargs: Any) -> Any:
        content = load(file, *args, **kwargs)
        is_output = isinstance(file, str | Path) and answer_rows.holds_rows(content)
        if not is_output:
            return content
        rows = {name: with_whole_outputs(row) for name, row in content.items()}
        return self._answers_only(rows, Path(file))

    def _postprocessor(self, find: Original, name: str) -> Any:
        """Find a postprocessor. If it fails without thinking to strip, give it empty thinking."""
        process = find(name)
        configs = (*self.model_cfgs, *itertools.chain(*self.dataset_cfgs))
        named = (part for config in configs for part in parts_named(config, "pred_postprocessor"))
        if process is None or all(part.get("type") != name for part in named):
            return process

        def tolerant(text: Any, **options: Any) -> Any:
            if not (self._format and isinstance(text, str)):
                return process(text, **options)
            return own_stripping.postprocess(process, text, options, self._format)[0]

        return tolerant

    def _begin_dataset(self) -> None:
        self._judges_cut = 0
        self._format: Format | None = None  # of the thinking, once an output has shown any
        self._outputs: list[Output] = []

    def _answers_only(self, rows: answer_rows.Rows, file: Path) -> answer_rows.Rows:
        if file.resolve().is_relative_to(RunFolder(Path(self.work_dir)).results.resolve()):
            return self._verdicts_only(rows, file)
        eval_cfg = getattr(self, "eval_cfg", {})
        opened = any(evaluator.get("thinking") for evaluator in our_evaluators(eval_cfg))
        reading = self._noting_markers(answer_rows.read_answers(rows, file, opened or None))
        self._outputs += [
            out._replace(answer_start=answer and len(out.text) - len(answer.text))
            for out, answer in zip(*reading, strict=True)
        ]
        blank, before = answer_rows.blank_for(eval_cfg), ""
        if self._format and own_stripping.evaluator_strips(eval_cfg, self._format):
            before = own_stripping.empty_thinking(self._format)
        return answer_rows.with_answers_only(rows, reading, blank, before)

    def _noting_markers(self, reading: answer_rows.FileAnswers) -> answer_rows.FileAnswers:
        texts = [output.text for output in reading.outputs]
        fmt = guess_format(texts)
        if None in reading.answers or any(fmt.start in text or fmt.end in text for text in texts):
            self._format = fmt
        return reading

    def _verdicts_only(self, rows: answer_rows.Rows, file: Path) -> answer_rows.Rows:
        reading = self._noting_markers(answer_rows.read_verdicts(rows, file))
        if cut := reading.answers.count(None):
            self._judges_cut += cut
            log.warning(
                "%s: the judge was cut while thinking in %d of %d rows, which have no verdict and "
                "count as wrong. Raise max_out_len in judge_cfg.",
                *(file.stem, cut, len(rows)),
            )
        return answer_rows.with_answers_only(rows, reading)


class AnswerEvalTask(ReadsAnswers, WholeOutputEvalTask):
    """`OpenICLEvalTask`, with only the answers given to postprocessors, evaluators and judges."""

    def _score(self) -> None:
        self._begin_dataset()
        super()._score()

    def _process_predictions(self, answers: Any) -> Any:
        if not (answers and all(isinstance(answer, str) for answer in answers)):
            return super()._process_predictions(answers)
        texts = super()._process_predictions(answers)
        is_ours = our_evaluators(self.eval_cfg) or own_evaluator_of(self.dataset_cfg)
        if not (is_ours and len(texts) == len(self._outputs)):
            return texts
        pairs = zip(texts, output_lists.as_repeats(self._outputs, self._per_row), strict=True)
        return [AnswerText.of(text, out) if isinstance(text, str) else text for text, out in pairs]

    def _save_results(self, result: dict[str, Any]) -> None:
        stamp = {"scoring_version": SCORING_VERSION, "judges_cut": self._judges_cut}
        super()._save_results({**result, STAMP: stamp})


# OpenCompass recognises a watching task by the end of its name.
class AnswerOpenICLEvalWatchTask(AnswerEvalTask, OpenICLEvalWatchTask):
    pass


class AnswerSubjectiveEvalTask(ReadsAnswers, PluginTask, SubjectiveEvalTask):
    pass


# The task that `fastvllm run` puts in place of a config's own, without and with --keep-thinking.
FOR_ANSWERS = {
    OpenICLEvalTask: AnswerEvalTask,
    WholeOutputEvalTask: AnswerEvalTask,
    OpenICLEvalWatchTask: AnswerOpenICLEvalWatchTask,
    SubjectiveEvalTask: AnswerSubjectiveEvalTask,
}
FOR_WHOLE_OUTPUTS = {
    OpenICLEvalTask: WholeOutputEvalTask,
    AnswerEvalTask: WholeOutputEvalTask,
    AnswerOpenICLEvalWatchTask: OpenICLEvalWatchTask,
    AnswerSubjectiveEvalTask: SubjectiveEvalTask,
}

TASKS.register_module(module=AnswerEvalTask)
