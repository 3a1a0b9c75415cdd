// The module `sim_kernels._cpu`. _cpu.pyi documents it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "attention.h"

namespace py = pybind11;

namespace {

using Array = py::array_t<float, py::array::c_style>;

Array attend(const Array& q, const Array& k, const Array& v, const std::string& path_name, int threads) {
    const bool fits = q.ndim() == 3 && k.ndim() == 3 && v.ndim() == 3 &&
                      std::equal(k.shape(), k.shape() + 3, v.shape()) && q.shape(2) == k.shape(2) &&
                      (q.shape(2) == 64 || q.shape(2) == 128) && k.shape(0) > 0 && q.shape(0) % k.shape(0) == 0 &&
                      q.shape(1) <= k.shape(1) && std::max(q.shape(0) * q.shape(1), k.shape(1)) < 1 << 30;
    if (!fits) throw py::value_error("these shapes do not make an attention problem");
    Array out({q.shape(0), q.shape(1), q.shape(2)});
    attention::Problem problem;
    problem.q = q.data();
    problem.k = k.data();
    problem.v = v.data();
    problem.out = out.mutable_data();
    problem.kv_heads = int(k.shape(0));
    problem.group = int(q.shape(0) / k.shape(0));
    problem.queries = int(q.shape(1));
    problem.keys = int(k.shape(1));
    problem.dim = int(q.shape(2));
    for (const attention::Path& path : attention::paths()) {
        if (path.name != path_name) continue;
        {
            py::gil_scoped_release released;
            attention::run(problem, path, threads);
        }
        return out;
    }
    throw py::value_error("this processor has no such path");
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
    m.def("attend", attend);
    m.def("paths", [] {
        py::list names;
        for (const attention::Path& path : attention::paths()) names.append(path.name);
        return names;
    });
}
