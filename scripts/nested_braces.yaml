# A check of our own, for clang-tidy 22. In `Outer{{owner, 1}, may_throw()}`, GCC 12 destroys `owner` twice if
# the later member throws. `Outer{Inner{owner, 1}, may_throw()}` is compiled correctly.
InheritParentConfig: true
Checks: custom-nested-braces
CustomChecks:
  - Name: nested-braces
    Query: |
      let record hasType(hasUnqualifiedDesugaredType(recordType()))
      let owner expr(anyOf(cxxBindTemporaryExpr(), cxxConstructExpr(hasAnyArgument(expr()))))
      match initListExpr(record, forEach(initListExpr(record, hasDescendant(owner)).bind("inner")))
    Diagnostic:
      - BindName: inner
        Message: name the type of this aggregate, which GCC 12 may otherwise destroy twice
        Level: Warning
