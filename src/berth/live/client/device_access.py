"""The kinds of dynamic resource allocation are optional: only the pods that use devices depend on them."""

from berth.api.meta.objects import Object
from berth.api.releases import Feature
from berth.api.types.devices import DeviceTaintRule
from berth.api.types.pods import Pod
from berth.live.client.informer import InformerSet, get_model_kind
from berth.live.client.rest import Client
from berth.live.metrics import Metrics
from berth.scheduler.plugins.devices.lister import DeviceLister
from berth.scheduler.scheduler import Scheduler

_CAUSES = {
    403: "berth may not list and watch {}; deploy/rbac.yaml has the permissions",
    404: "the API server does not serve {} in version v1",
}


def create_informers(client: Client, scheduler: Scheduler, metrics: Metrics) -> InformerSet:
    """Return the informers for the kinds that `scheduler` reads in its release."""
    models: set[type[Object]] = set(scheduler.watched_kinds)
    if Feature.DEVICE_TAINT_RULES not in scheduler.cache.release:
        models.remove(DeviceTaintRule)
    return InformerSet(client, models, metrics, optional_models=DeviceLister.kinds)


def get_device_access_error(informers: InformerSet, scheduler: Scheduler, pod: Pod) -> str | None:
    """Return why berth cannot know which devices are free, if `pod` needs any."""
    lister = scheduler.listers[DeviceLister]
    assert isinstance(lister, DeviceLister)
    if not pod.spec.resource_claims and not (
        lister.extended_classes
        and any(name in lister.extended_classes for name, _ in pod.spec.requests.other_resources)
    ):
        return None
    for model in DeviceLister.kinds:
        status = informers.get_denial_status(model)
        if status and (model, status) != (DeviceTaintRule, 404):  # no rule can exist then
            return f"it needs devices, and {_CAUSES[status].format(get_model_kind(model).qualified_plural)}"
    return None
