"""Ingot has no algorithm selectors. These names let libraries that define one be imported, and work without it."""

from ingotrt._core import IBuilderConfig

__all__ = ["IAlgorithm", "IAlgorithmContext", "IAlgorithmSelector"]


class IAlgorithm:
    pass


class IAlgorithmContext:
    pass


class IAlgorithmSelector:
    pass


def refuse_selector(config: IBuilderConfig, selector: IAlgorithmSelector | None) -> None:
    if selector is not None:
        raise NotImplementedError("Ingot takes no algorithm selector; a timing cache repeats a build's choices")


IBuilderConfig.algorithm_selector = property(lambda config: None, refuse_selector)
