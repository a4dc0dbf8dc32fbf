"""Every method for `minimize`."""

from .method import Method, Namesake

gradient_descent = Method("gradient_descent", "gradient_descent.GradientDescent")
sgd = Method("sgd", "gradient_descent.SGD")
momentum = Method("momentum", "momentum.Momentum")
rmsprop = Method("rmsprop", "rmsprop.RMSProp")
adam = Method("adam", "adam.Adam")

bfgs = Namesake("bfgs", "bfgs.BFGS")
lbfgsb = Namesake("lbfgsb", "lbfgsb.LBFGSB")
cg = Namesake("cg", "cg.CG")

newton = Method("newton", "newton.Newton")
newton_cg = Namesake("newton_cg", "newton_cg.NewtonCG")
tnc = Namesake("tnc", "tnc.TNC")
dogleg = Namesake("dogleg", "trust_region.Dogleg")
trust_ncg = Namesake("trust_ncg", "trust_region.TrustNCG")
trust_krylov = Namesake("trust_krylov", "trust_region.TrustKrylov")
trust_exact = Namesake("trust_exact", "trust_region.TrustExact")
gauss_newton = Method("gauss_newton", "gauss_newton.GaussNewton")

nelder_mead = Namesake("nelder_mead", "nelder_mead.NelderMead")
powell = Namesake("powell", "powell.Powell")
cmaes = Method("cmaes", "cmaes.CMAES")

slsqp = Namesake("slsqp", "slsqp.SLSQP")
cobyla = Namesake("cobyla", "cobyla.COBYLA")
cobyqa = Namesake("cobyqa", "cobyqa.COBYQA")
trust_constr = Namesake("trust_constr", "trust_constr.TrustConstr")

METHODS = tuple(value for value in list(globals().values()) if isinstance(value, Method))
lbfgs = lbfgsb


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


_BY_NAME = {_plain(method.__name__): method for method in METHODS} | {"lbfgs": lbfgs}


def find_method(name: str) -> Method | None:
    """The method with this name, in our spelling or SciPy's, in any letter case."""
    return _BY_NAME.get(_plain(name))
