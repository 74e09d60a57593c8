"""OpenCompass's scoring tasks, in which nothing reads a model's or a judge's thinking."""

import inspect
import logging
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mmengine
from opencompass import tasks as stock
from opencompass.registry import TASKS
from opencompass.tasks.openicl_eval_watch import OpenICLEvalWatchTask
from opencompass.tasks.subjective_eval import SubjectiveEvalTask
from opencompass.utils import get_logger

from opencompass_fastvllm.core.guessing import guess_format
from opencompass_fastvllm.core.sample import UNANSWERED
from opencompass_fastvllm.plugin import answer_rows
from opencompass_fastvllm.plugin.evaluator import AnswerText, our_evaluators
from opencompass_fastvllm.reporting import terminal
from opencompass_fastvllm.scoring.outputs import Output
from opencompass_fastvllm.scoring.results import SCORING_VERSION, STAMP

log = logging.getLogger(__name__)


class ReadsAnswers:
    """Tasks and judges all read outputs through `mmengine.load`, so that is where they are cut."""

    work_dir: str

    def get_command(self, cfg_path: str, template: str) -> str:
        command: str = super().get_command(cfg_path, template)  # type: ignore[misc]
        script = inspect.getfile(super().get_command)  # type: ignore[misc]
        return command.replace(script, f"-m {__package__}.eval_main {type(self).__name__}")

    def run(self) -> None:
        terminal.forward_logs_to(get_logger())
        self._begin_dataset()
        stock_load = mmengine.load

        def load(file: Any, *args: Any, **kwargs: Any) -> Any:
            content = stock_load(file, *args, **kwargs)
            is_output = isinstance(file, str | Path) and answer_rows.holds_rows(content)
            return self._answers_only(content, Path(file)) if is_output else content

        with patch.object(mmengine, "load", load):
            super().run()  # type: ignore[misc]

    def _begin_dataset(self) -> None:
        self._judges_cut = 0
        self._outputs: list[Output] = []

    def _answers_only(self, rows: answer_rows.Rows, file: Path) -> answer_rows.Rows:
        if file.resolve().is_relative_to(Path(self.work_dir, "results").resolve()):
            return self._verdicts_only(rows, file)
        eval_cfg = getattr(self, "eval_cfg", {})
        opened = any(evaluator.get("thinking") for evaluator in our_evaluators(eval_cfg))
        reading = answer_rows.read_answers(rows, file, opened or None)
        self._outputs += [
            out._replace(answer_start=answer and len(out.text) - len(answer.text))
            for out, answer in zip(*reading, strict=True)
        ]
        blank = UNANSWERED if "VLMEvalKit" in str(eval_cfg.get("evaluator")) else ""
        return answer_rows.with_answers_only(rows, reading, blank)

    def _verdicts_only(self, rows: answer_rows.Rows, file: Path) -> answer_rows.Rows:
        reading = answer_rows.read_answers(rows, file)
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
        texts = self._postprocessed(answers)
        if not (our_evaluators(self.eval_cfg) and len(texts) == len(self._outputs)):
            return texts
        pairs = zip(texts, self._outputs, strict=True)
        return [AnswerText.of(text, out) if isinstance(text, str) else text for text, out in pairs]

    def _postprocessed(self, answers: list[str]) -> list[Any]:
        """A postprocessor that strips thinking may insist on finding some, and then gets none."""
        process = super()._process_predictions
        way = guess_format([output.text for output in self._outputs])
        if not (any(answers) and any(way.end in output.text for output in self._outputs)):
            return list(process(answers))
        try:
            if any(texts := process(answers)):
                return list(texts)
        except (LookupError, AttributeError, ValueError):
            pass
        return list(process([f"{way.start}{way.closing}{answer}" for answer in answers]))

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
