"""Every family, by name. Adding one touches this file and its own folder."""

from archmodels.families.davinci import DAVINCI
from archmodels.families.gpu import GPU
from archmodels.families.tpu import TPU
from archmodels.families.tsp import TSP

FAMILIES = {family.name: family for family in (TSP, TPU, DAVINCI, GPU)}
