#include "codegen/kernel/KernelVariants.h"

#include "codegen/kernel/KernelKey.h"
#include "tests/support/KernelPatterns.h"

#include <gtest/gtest.h>

#include <set>

namespace allot::test {
namespace {

using plan::classOf;
using plan::SizeClass;

TEST(SizeClasses, HoldTheirValueAndAreFew) {
  for (int64_t alignment : {1, 8}) {
    std::set<SizeClass> seen;
    for (int64_t value = 0; value <= 3000; ++value) {
      SizeClass found = classOf(value, 3000, alignment);
      ASSERT_TRUE(found.lowest <= value && value <= found.highest &&
                  (value - found.lowest) % found.unit == 0);
      ASSERT_LE(found.highest, std::min<int64_t>(4 * value, 3000));
      seen.insert(found);
    }
    EXPECT_EQ(seen.size(), alignment == 1 ? 9U : 14U);
  }
  EXPECT_EQ(classOf(200, 3000, 1), (SizeClass{65, 256, 1}));
  EXPECT_EQ(classOf(200, 3000, 8), (SizeClass{72, 256, 8}));
  EXPECT_EQ(classOf(200, 200, 8), (SizeClass{200, 200, 1}));
}

TEST(KernelVariants, CompileOnceForEachClassAndWithConstantsForTheLargest) {
  plan::Size batch = plan::Size::of({});
  KernelBuilder b({batch - 2, 8}, {});
  b.stage();
  b.output({8, 1}, b.input({1, batch}));
  plan::Step step{.work = b.finish("transpose").kernel};

  plan::KernelVariants<plan::SymbolicKernel> variants(1);
  int compilations = 0;
  for (int64_t size = 2; size <= 1000; ++size) {
    plan::SymbolValues values;
    const plan::SymbolicKernel *kernel =
        llvm::cantFail(variants.find(step, {size}, {1000}, values, [&](const plan::SymbolicKernel &kernel) {
          ++compilations;
          return kernel;
        }));
    ASSERT_EQ(plan::evaluate(kernel->loops[0], values), size - 2);
    ASSERT_EQ(kernel->loops[0].isConstant(), size == 2 || size == 1000);
  }
  EXPECT_EQ(compilations, 7);
}

TEST(KernelVariants, GeneralizeBoundKernelsThatDifferInTheirLargerNumbers) {
  auto keyAt = [](int64_t rows, int64_t classes) {
    plan::SymbolValues values;
    return plan::keyOf(plan::generalize(softmaxCase(rows, classes, 1).kernel, 1, values));
  };
  EXPECT_EQ(keyAt(100, 300), keyAt(131, 999));
  EXPECT_NE(keyAt(100, 3), keyAt(100, 4));
}

} // namespace
} // namespace allot::test
