"""OpenCompass's scoring tasks, in which nothing reads a model's or a judge's thinking."""

import contextlib
import inspect
import itertools
import logging
from pathlib import Path
from typing import Any

from opencompass import tasks as stock
from opencompass.registry import TASKS
from opencompass.tasks.openicl_eval_watch import OpenICLEvalWatchTask
from opencompass.tasks.subjective_eval import SubjectiveEvalTask
from opencompass.utils import get_logger

from opencompass_fastvllm.plugin import answer_rows, hooks
from opencompass_fastvllm.plugin.config import ScoresAnswers
from opencompass_fastvllm.plugin.evaluator import AnswerText, our_evaluators
from opencompass_fastvllm.plugin.hooks import Stock
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.results.results import SCORING_VERSION, STAMP
from opencompass_fastvllm.settings.datasets import parts_named
from opencompass_fastvllm.storage.rows import Output
from opencompass_fastvllm.storage.run_folder import RunFolder
from opencompass_fastvllm.traces.guessing import guess_format
from opencompass_fastvllm.traces.outcome import UNANSWERED

log = logging.getLogger(__name__)


class ReadsAnswers(ScoresAnswers):
    """Tasks and judges all read outputs through `mmengine.load`, so that is where they are cut."""

    work_dir: str
    model_cfgs: list[Any]
    dataset_cfgs: list[list[Any]]

    def get_command(self, cfg_path: str, template: str) -> str:
        command: str = super().get_command(cfg_path, template)  # type: ignore[misc]
        script = inspect.getfile(super().get_command)  # type: ignore[misc]
        return command.replace(script, f"-m {__package__}.eval_main {type(self).__name__}")

    def run(self) -> None:
        terminal.forward_logs_to(get_logger())
        self._begin_dataset()
        with hooks.loading_files(self._load), hooks.finding_postprocessors(self._postprocessor):
            super().run()  # type: ignore[misc]

    def _load(self, load: Stock, file: Any, *args: Any, **kwargs: Any) -> Any:
        content = load(file, *args, **kwargs)
        is_output = isinstance(file, str | Path) and answer_rows.holds_rows(content)
        return self._answers_only(content, Path(file)) if is_output else content

    def _postprocessor(self, find: Stock, name: str) -> Any:
        """One that strips thinking may insist on finding some, and is then given an empty one."""
        process = find(name)
        configs = (*self.model_cfgs, *itertools.chain(*self.dataset_cfgs))
        named = (part for config in configs for part in parts_named(config, "pred_postprocessor"))
        if process is None or all(part.get("type") != name for part in named):
            return process

        def tolerant(text: Any, **options: Any) -> Any:
            if not (self._empty_thinking and isinstance(text, str)):
                return process(text, **options)
            with contextlib.suppress(LookupError, AttributeError, ValueError):
                if (result := process(text, **options)) not in ("", None) or not text:
                    return result
            return process(self._empty_thinking + text, **options)

        return tolerant

    def _begin_dataset(self) -> None:
        self._judges_cut, self._empty_thinking = 0, ""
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
        blank = UNANSWERED if "VLMEvalKit" in str(eval_cfg.get("evaluator")) else ""
        return answer_rows.with_answers_only(rows, reading, blank)

    def _noting_markers(self, reading: answer_rows.Reading) -> answer_rows.Reading:
        texts = [output.text for output in reading.outputs]
        way = guess_format(texts)
        if any(way.start in text or way.end in text for text in texts):
            self._empty_thinking = way.start + way.closing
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


class AnswerEvalTask(ReadsAnswers, stock.OpenICLEvalTask):
    """`OpenICLEvalTask`, with only the answers given to postprocessors, evaluators and judges."""

    def _score(self) -> None:
        self._begin_dataset()
        super()._score()

    def _process_predictions(self, answers: Any) -> Any:
        if not (answers and all(isinstance(answer, str) for answer in answers)):
            return super()._process_predictions(answers)
        texts = super()._process_predictions(answers)
        if not (our_evaluators(self.eval_cfg) and len(texts) == len(self._outputs)):
            return texts
        pairs = zip(texts, self._outputs, strict=True)
        return [AnswerText.of(text, out) if isinstance(text, str) else text for text, out in pairs]

    def _save_results(self, result: dict[str, Any]) -> None:
        stamp = {"scoring_version": SCORING_VERSION, "judges_cut": self._judges_cut}
        super()._save_results({**result, STAMP: stamp})


# OpenCompass knows a watching task by the end of its name.
class AnswerOpenICLEvalWatchTask(AnswerEvalTask, OpenICLEvalWatchTask):
    pass


class AnswerSubjectiveEvalTask(ReadsAnswers, SubjectiveEvalTask):
    pass


IN_PLACE_OF = {
    stock.OpenICLEvalTask: AnswerEvalTask,
    OpenICLEvalWatchTask: AnswerOpenICLEvalWatchTask,
    SubjectiveEvalTask: AnswerSubjectiveEvalTask,
}

TASKS.register_module(module=AnswerEvalTask)
