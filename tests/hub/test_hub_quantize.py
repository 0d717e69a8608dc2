"""`ingot quantize ID` fetches the terms that running a model does not need."""

import pytest
from hub_user import MODEL
from mock_hub import REPO

KEPT = (
    "LICENSE README.md NOTICE.txt USAGE_POLICY LICENSES/MIT.txt original/LICENSE merges.txt mtp.safetensors"
)
KEPT = {name: name.encode() for name in KEPT.split()}
OTHERS = dict.fromkeys([".gitattributes", "pytorch_model.bin", "onnx/a.onnx", "onnx/b.onnx"], b"no")


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish(MODEL | KEPT | OTHERS)


def kept_in(folder):
    return {name: (folder / name).read_bytes() for name in KEPT if (folder / name).exists()}


def test_terms_are_fetched_and_what_stays_on_the_hub_is_named(user):
    assert "needs): onnx/*, pytorch_model.bin\n" in user.notices("quantize", REPO, "out")
    assert kept_in(user.home / "out") == KEPT
    assert user.files() == MODEL | KEPT


def test_terms_are_those_of_the_cached_weights(user, hub):
    user.ok("pull", REPO)
    hub.publish(MODEL | {"LICENSE": b"newer"})
    user.ok("quantize", REPO, "out")
    assert kept_in(user.home / "out") == KEPT


def test_terms_that_cannot_be_fetched_are_said_to_be_missing(user, hub):
    folder = user.ok("pull", REPO).strip()
    assert "give the model's id" in user.notices("quantize", folder, "a")
    assert "lacks any licence" in user.notices("quantize", REPO, "b", HF_HUB_OFFLINE="1")
    hub.site.answer = lambda request, _: request.reply(403)
    assert "lacks any licence" in user.notices("quantize", REPO, "c")
    hub.site.answer = lambda r, path: (
        r.reply(404) if path.endswith("/README.md") else hub.answer_site(r, path)
    )
    assert "not served): README.md\n" in user.notices("quantize", REPO, "d")
    assert kept_in(user.home / "d").keys() == KEPT.keys() - {"README.md"}


def test_a_licence_that_arrives_damaged_is_an_error(user, hub):
    def swap(request, path):
        if request.command == "GET" and path.endswith("/LICENSE"):
            return request.reply(200, b"license")
        return hub.answer_site(request, path)

    hub.site.answer = swap
    assert "LICENSE arrived damaged" in user.fails("quantize", REPO, "out")
    assert not (user.home / "out").exists()


def test_the_name_of_a_licence_cannot_lead_outside(user, hub):
    names = ["LICENSES/../../../../stray.md", f"{user.home}/LICENSES/stray.md", "LICENSES/"]
    hub.publish(MODEL | dict.fromkeys(names, b"x"))
    assert "not a plain name" in user.notices("quantize", REPO, "out")
    assert list(user.home.rglob("stray.md")) == []
