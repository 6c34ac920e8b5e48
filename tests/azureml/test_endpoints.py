import json
import shlex
import shutil

import pytest

import tanada as td
from tanada.store.gc import collect
from tanada.store.store import open_store

SIZES = "def run(batch):\n    return [f'{Path(name).read_text()}/{len(batch)}' for name in batch]\n"


@pytest.fixture
def az(project):
    def call(line, status=0):
        done = project.call("ml", *shlex.split(line), status=status)
        call.notes = done.stderr
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[\n", "[]")) else done.stdout.strip()

    return call


@pytest.fixture
def scores(az, project):
    def scores(flags, file="predictions.csv"):
        name = az(f"batch-endpoint invoke -n scores {flags} --query name -o tsv")
        az(f"job stream -n {name}")
        az(f"job download --name {name} --output-name score --download-path got/{name}")
        return (project.folder / "got" / name / file).read_text().split()

    az("batch-endpoint create --name Scores -g group -w workspace")
    return scores


@pytest.mark.downloads
def test_the_articles_commands_score_mnist_unchanged(project, az, shared, shared_environments):
    shutil.copytree(shared / "cases/mnist-batch", project.folder / "batch")
    az("batch-endpoint create --name mnist-batch")
    az("batch-deployment create --file batch/mnist-torch-deployment.yml --endpoint-name mnist-batch --set-default")
    assert all(note in az.notes for note in ("cpu-cluster", "2 of the 4 workers", "TANADA_USE_IMAGES"))
    name = az(
        "batch-endpoint invoke --name mnist-batch --input batch/images --input-type uri_folder --query name -o tsv"
    )
    az(f"job stream -n {name}")
    az(f"job download -n {name}")
    assert (project.folder / "predictions.csv").read_bytes() == (
        project.folder / "batch/expected-predictions.csv"
    ).read_bytes()


def test_the_life_of_an_endpoint(project, az, scores, deployment):
    deployment(SIZES, files=3, mini_batch_size="2")
    assert "no default" in (az("batch-endpoint invoke -n scores --input in", 2), az.notes)[1]
    az("batch-deployment create --f deployment.yml --endpoint scores --set-default")
    az("batch-deployment create -f deployment.yml -n other --set mini_batch_size=1 output_file_name=o.csv")
    shutil.rmtree(project.folder / "code"), shutil.rmtree(project.folder / "model")
    assert collect(open_store(), grace_period=0).files == 0

    assert scores("--input in") == ["0/2", "1/2", "2/1"]
    assert scores("--input in -d other", "o.csv") == ["0/1", "1/1", "2/1"]
    assert scores("--input in -m 3 -c 5 --set output_file_name=x.csv retry_settings.timeout=9", "x.csv") == [
        "0/3",
        "1/3",
        "2/3",
    ]
    assert scores("--input in/001.txt --input-type uri_file --job-name one") == ["1/1"]
    az("batch-endpoint update -n scores --set defaults.deployment_name=other")
    assert az("batch-endpoint show -n scores --query '{Name:name, Defaults:defaults}'") == {
        "Name": "scores",
        "Defaults": {"deployment_name": "other"},
    }
    changed = az(
        """batch-deployment update -n other -e scores --set mini_batch_size=3 'environment_variables={"A":1}'"""
    )
    assert changed["environment_variables"] == {"A": "1"}
    assert scores("--input in", "o.csv") == ["0/3", "1/3", "2/3"]
    assert len(az("batch-deployment list-jobs -n other -e scores --query [].name")) == 2

    [child] = az("job list --parent-job-name one")
    az(f"job download -n {child['name']} --output-name score")
    assert (child["display_name"], (project.folder / "named-outputs/score/predictions.csv").read_text()) == (
        "batchscoring",
        "1/1\n",
    )
    az("batch-endpoint delete -n scores", 2)
    az("batch-endpoint delete -n scores --yes --no-wait")
    assert (az("batch-endpoint list"), az("job list --query [].status")) == ([], ["Completed"] * 5)


def test_the_typed_form_with_assets_and_datastores(project, az, scores, deployment, publish):
    publish("1.0")
    script = "def run(batch):\n    return [Path(os.environ['AZUREML_MODEL_DIR'], 'w.txt').read_text() for _ in batch]"
    deployment(script, files=2)
    for weight in "12":
        project.write("w.txt", weight)
        az("model create --name net --type custom_model --path w.txt")
    project.write("data.yml", "name: digits\ntype: uri_folder\npath: in\n")
    project.write(
        "typed.yml",
        """
        name: typed
        endpoint_name: scores
        type: model
        model: azureml:net@latest
        compute: azureml:pool
        code_configuration: {code: code, scoring_script: score.py}
        resources: {instance_count: 3, shm_size: 2g}
        error_threshold: 5
        settings:
          instance_count: 2
        """,
    )
    az("data create -f data.yml"), az("compute create -n pool --type amlcompute --min-instances 0 --max-instances 1")
    made = az("batch-deployment create -f typed.yml --set-default")
    assert (made["model"], made["settings"]["error_threshold"]) == ("azureml:net:2", 5)
    assert "resources.shm_size has no effect" in az.notes
    project.write("saved.yml", az("batch-deployment show -n typed -e scores -o yaml"))
    assert az("batch-deployment create -f saved.yml -n copy")["settings"] == made["settings"]
    project.write("w.txt", "3")
    az("model create --name net --path w.txt")
    project.write("in/later.txt", "")
    az("datastore create --name here --path .")
    assert scores("--input azureml:digits@latest") == ["2", "2"]
    to_store = "--input azureml://datastores/here/paths/in --output-path azureml://datastores/here/paths/out/1"
    assert scores(to_store) == (project.folder / "out/1/predictions.csv").read_text().split() == ["2"] * 3
    for flags, message in [
        (to_store, "exists already"),
        ("--input in --output-path out", "azureml://datastores"),
        ("--input azureml://datastores/here/paths/../x", "leads out"),
        ("--input azureml:digits", "names no version"),
        ("--input nowhere", "does not exist"),
        ("--input in --set model=x", "cannot change model"),
        ("--input in -m 0", "mini_batch_size: it must be a whole number of at least 1"),
    ]:
        az(f"batch-endpoint invoke -n scores {flags}", 2)
        assert message in az.notes
    assert "version 1 already" in (az("model create -n net -v 1 -p w.txt", 2), az.notes)[1]


def test_a_job_goes_on_alone_and_can_be_canceled_or_fail(project, az, scores, deployment, ends):
    deployment("def run(batch):\n    Path(os.environ['HERE'], 'pid').write_text(str(os.getpid()))\n    time.sleep(600)")
    az("batch-deployment create -f deployment.yml --set-default")
    name = az("batch-endpoint invoke -n scores --input in")["name"]
    pid = project.read_when_written("pid")
    assert az(f"job show -n {name} --query status -o tsv") == "Running"
    az(f"job download -n {name}", 2)
    az(f"job cancel -n {name}")
    ends(pid)
    az(f"job stream -n {name}", 1)
    assert az(f"job show -n {name} --query status -o tsv") == td.get_run(name).status == "Canceled"


GOOD = """name: main
endpoint_name: scores
model: {path: model}
code_configuration: {code: code, scoring_script: score.py}
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            GOOD + "mini_batch_sise: 1",
            'bad.yml:5: mini_batch_sise: there is no such key here. Did you mean "mini_batch_size"',
        ),
        (GOOD + "retry_settings:\n  timeout: 30s", "bad.yml:6: retry_settings.timeout: it must be a whole number"),
        (GOOD + "settings: {mini_batch_size: 1}", "bad.yml:5: settings: there is no such key here. Add `type: model`"),
        (
            GOOD + "type: model\nmini_batch_size: 1",
            "bad.yml:6: mini_batch_size: there is no such key here. It goes under",
        ),
        (
            GOOD + "output_action: summary_only\noutput_file_name: a",
            "bad.yml:6: output_file_name: summary_only writes no",
        ),
        (GOOD + "output_file_name: ../a", "bad.yml:5: output_file_name: it must be a file's name"),
        (GOOD + "environment: azureml:none:1", 'bad.yml:5: environment: There is no environment "none"'),
        (
            GOOD + "environment:\n  conda_file:\n    dependencies: 3",
            "bad.yml:7: environment.conda_file.dependencies: write",
        ),
        (GOOD.replace("path: model", "path: gone"), "bad.yml:3: model.path: "),
        (GOOD.replace("score.py", "broken.py"), "broken.py:1: "),
        (GOOD.replace("model:", "modle:"), 'Did you mean "model"'),
    ],
)
def test_bad_yaml_names_the_file_the_line_and_the_key(project, deployment, text, message):
    deployment(SIZES)
    project.write("bad.yml", text), project.write("code/broken.py", "def (")
    assert message in project.call("batch", "bad.yml", "--input", "in", "--output", "out", status=2).stderr


SAVE = """
import mlflow.pyfunc, numpy as np, pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from PIL import Image

class Over(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return (model_input.x > 1) & (model_input.code == "007")

class Sum(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return model_input.sum(axis=1)

columns, tensor = [ColSpec("double", "x"), ColSpec("string", "code")], [TensorSpec(np.dtype("f4"), (-1, 4))]
for name, model, inputs in (("over", Over(), columns), ("sum", Sum(), tensor)):
    mlflow.pyfunc.save_model(name, python_model=model, signature=ModelSignature(Schema(inputs)), pip_requirements=[])
    open(name + "/conda.yaml", "w").write(open("conda.yaml").read())
Image.fromarray(np.full((2, 2), 2, "uint8")).save("a b.png")
"""


@pytest.mark.downloads
def test_mlflow_models_need_no_script(project, az, scores, shared_environments):
    import platform

    packages = ["mlflow-skinny", "pandas", "pillow", "pyarrow"]
    project.write("requirements.txt", "\n".join(packages))
    project.write(
        "conda.yaml", json.dumps({"dependencies": [f"python={platform.python_version()}", "pip", {"pip": packages}]})
    )
    project.write("save.py", SAVE)
    project.call("exec", "--env", "requirements.txt", "--", "python", "save.py")
    (
        project.write("in/a.csv", "code,x\n007,1\n007,2\n"),
        project.write("in/b,c.csv", "x,code\n3,7\n"),
        project.write("in/d.txt", ""),
    )
    for name in ("over", "sum"):
        project.write(f"{name}.yml", f"name: {name}\nendpoint_name: scores\nmodel:\n  path: {name}\n")
        az(f"batch-deployment create -f {name}.yml")
    assert scores("-d over --input in") == ["0,False,a.csv", "1,True,a.csv", '0,False,"b,c.csv"']
    assert az("job list --query [0].properties.items_failed") == "1"
    assert scores("-d sum --input 'a b.png' --input-type uri_file") == ["8.0,a", "b.png"]
    project.call("batch", "over.yml", "--input", "in/a.csv", "--output", "out", "--format", "csv")
    assert (project.folder / "out/predictions.csv").read_text().split()[::2] == [
        "source,row,prediction,model_version",
        "a.csv,1,true,model:1",
    ]


PIPELINE = """
type: pipeline
inputs:
  data: {type: uri_folder}
  times: {type: integer, default: 1, max: 5}
  suffix: {type: string, optional: true}
outputs:
  result: {type: uri_folder}
jobs:
  finish:
    component: azureml:finish@latest
    inputs:
      joined: ${{parent.jobs.join.outputs.joined}}
      suffix: ${{parent.inputs.suffix}}
    outputs:
      result: {path: "${{parent.outputs.result}}", mode: upload}
  join:
    type: command
    command: for n in $(seq ${{inputs.times}}); do cat ${{inputs.data}}/*; done > ${{outputs.joined}}
    inputs: {data: "${{parent.inputs.data}}", times: "${{parent.inputs.times}}"}
    outputs:
      joined: {type: uri_file}
"""
FINISH = """
name: finish
type: command
inputs:
  joined: {type: uri_file}
  suffix: {type: string, optional: true}
outputs:
  result: {type: uri_folder}
code: src
command: >-
  python finish.py ${{inputs.joined}} ${{outputs.result}}
  $[[${{inputs.suffix}}]]
"""


def test_a_pipeline_deployment_runs_its_components_as_steps(project, az, scores):
    project.write("pipeline.yml", PIPELINE), project.write("finish.yml", FINISH)
    project.write(
        "src/finish.py",
        "import sys\nopen(sys.argv[2] + '/all', 'w').write(open(sys.argv[1]).read() + str(sys.argv[3:]))",
    )
    project.write("my data/a", "a"), project.write("my data/b", "b")
    project.write(
        "deployment.yml",
        "name: p\nendpoint_name: scores\ntype: pipeline\ncomponent: pipeline.yml\nsettings: {default_compute: c}",
    )
    project.write(
        "inputs.yml", "inputs:\n  data: {type: uri_folder, path: my data}\n  times: {type: integer, default: 2}\n"
    )
    az("component create -f finish.yml"), az("batch-deployment create -f deployment.yml --set-default")
    az("datastore create -n here -p .")

    def result(command):
        name = az(command)["name"]
        az(f"job stream -n {name}"), az(f"job download -n {name} --output-name result -p {name}")
        result.name = name
        return (project.folder / name / "named-outputs/result/all").read_text()

    assert result("batch-endpoint invoke -n scores -f inputs.yml") == "abab[]"
    assert az(f"job list -p {result.name} --query [].display_name") == ["join", "finish"]
    flags = "--input 'my data' --inputs 'suffix=; x' --output-path azureml://datastores/here/paths/out"
    assert result(f"batch-endpoint invoke -n scores {flags}") == (project.folder / "out/all").read_text() == "ab['; x']"
    for flags, message in [("", 'needs the input "data"'), ("-f inputs.yml --set inputs.times=9", "to 5, not 9")]:
        assert message in (az(f"batch-endpoint invoke -n scores {flags}", 2), az.notes)[1]

    assert result("job create -f pipeline.yml -n first --set 'inputs.data.path=my data'") == "ab[]"
    project.edit("deployment.yml", "component: pipeline.yml", "job_definition: azureml:first")
    az("batch-deployment create -f deployment.yml")
    assert result("batch-endpoint invoke -n scores --inputs times=3") == "ababab[]"
    project.edit("pipeline.yml", "outputs.joined}}\n      suffix", "outputs.joint}}\n      suffix")
    az("job create -f pipeline.yml", 2)
    assert 'pipeline.yml:13: jobs.finish.inputs.joined: there is no job "join" with an output "joint"' in az.notes
