"""The built-in benchmarks, each as a list of datasets that your own config can import.

They are defined in opencompass_fastvllm/tasks/benchmarks. None has a judge or an output limit.
For hle and imo-answerbench, which need a judge, copy the config that `fastvllm eval` writes.
"""

# In a config, an import statement gives a lazy placeholder, which cannot be called.
datasets_of = __import__("pkgutil").resolve_name(
    "opencompass_fastvllm.workflows.config.benchmarks:benchmark_datasets"
)

aime2024 = datasets_of("aime2024")
aime2025 = datasets_of("aime2025")
aime2026 = datasets_of("aime2026")
ceval = datasets_of("ceval")
cmmlu = datasets_of("cmmlu")
gpqa = datasets_of("gpqa")
gsm8k = datasets_of("gsm8k")
hmmt2025 = datasets_of("hmmt2025")
hmmt2026 = datasets_of("hmmt2026")
ifbench = datasets_of("ifbench")
ifeval = datasets_of("ifeval")
livecodebench = datasets_of("livecodebench")
math500 = datasets_of("math500")
mmlu_pro = datasets_of("mmlu-pro")
mmmu_pro = datasets_of("mmmu-pro")

del datasets_of  # OpenCompass saves every name in a config, and cannot save a function
