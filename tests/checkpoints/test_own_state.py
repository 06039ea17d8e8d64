"""What a loop gives to `torch.save` is only read."""

import sys
from collections import OrderedDict
from types import SimpleNamespace

from grpo_trace_probe.checkpoints import own_loops


class Settings(dict):
    def __getattr__(self, name):
        return self.setdefault(name, Settings())


def test_settings_that_make_any_attribute_stay_as_they_are(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(nn=SimpleNamespace(Module=SimpleNamespace)))
    settings, weights = Settings(rate=0.1), OrderedDict()
    weights._metadata = {}
    assert list(own_loops._parts_of({"config": settings, "net": weights}, 2)) == ["model"]
    assert settings == {"rate": 0.1}
