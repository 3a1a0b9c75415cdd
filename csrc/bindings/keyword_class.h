// Exports a struct as a class that Python builds with keywords alone, so that the order of its fields means nothing.
#pragma once

#include "bindings/support.h"

namespace sim::bindings {

template <class Struct, class Value>
struct Keyword {
    Keyword(const char* name_, Value Struct::*member_) : name(name_), member(member_) {}

    const char* name;
    Value Struct::*member;
};

// Each keyword is a required argument, and a read-only attribute.
template <class Struct, class... Values>
py::class_<Struct> bind_keyword_class(py::module_& m, const char* name, Keyword<Struct, Values>... keywords) {
    const auto make = [=](Values... values) {
        Struct made{};
        ((made.*keywords.member = values), ...);
        return made;
    };
    py::class_<Struct> bound(m, name);
    bound.def(py::init(make), py::kw_only(), py::arg(keywords.name)...);
    (bound.def_readonly(keywords.name, keywords.member), ...);
    return bound;
}

}  // namespace sim::bindings
