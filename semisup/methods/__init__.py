"""Training methods. Each is a factory that takes plain options and returns a `Method`."""

from semisup.methods.ada_cm import ada_cm
from semisup.methods.adamatch import adamatch
from semisup.methods.cdp import cdp
from semisup.methods.co_teaching import co_teaching, co_teaching_plus, decoupling
from semisup.methods.consistency import mean_teacher, pi_model
from semisup.methods.fixmatch import fixmatch
from semisup.methods.flexmatch import flexmatch
from semisup.methods.freematch import freematch
from semisup.methods.groupnet import co_mining, groupnet
from semisup.methods.interface import MethodFactory, Traits
from semisup.methods.mentornet import mentornet
from semisup.methods.mixmatch import mixmatch
from semisup.methods.noisy_student import noisy_student
from semisup.methods.nroll import nroll, self_training
from semisup.methods.pseudo_label import pseudo_label
from semisup.methods.remixmatch import remixmatch
from semisup.methods.softmatch import softmatch
from semisup.methods.sub_centre import sub_centre
from semisup.methods.supervised import supervised
from semisup.methods.uda import uda
from semisup.methods.vat import vat

METHODS: dict[str, MethodFactory] = {
    "supervised": supervised,
    "pi_model": pi_model,
    "mean_teacher": mean_teacher,
    "vat": vat,
    "uda": uda,
    "pseudo_label": pseudo_label,
    "mixmatch": mixmatch,
    "remixmatch": remixmatch,
    "fixmatch": fixmatch,
    "flexmatch": flexmatch,
    "freematch": freematch,
    "softmatch": softmatch,
    "adamatch": adamatch,
    "ada_cm": ada_cm,
    "noisy_student": noisy_student,
    "groupnet": groupnet,
    "decoupling": decoupling,
    "co_teaching": co_teaching,
    "co_teaching_plus": co_teaching_plus,
    "mentornet": mentornet,
    "co_mining": co_mining,
    "sub_centre": sub_centre,
    "nroll": nroll,
    "self_training": self_training,
    "cdp": cdp,
}


def get_traits(name: str) -> Traits:
    """Returns the traits of the method `name` in `METHODS`, or the defaults for any other name.

    It never executes a user's method file, which may no longer exist when a run is read.
    """
    return METHODS[name]().traits if name in METHODS else Traits()
