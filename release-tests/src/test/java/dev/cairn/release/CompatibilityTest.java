package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;

/** Holds today's API to that of every release, and shows which changes count as breaks. */
class CompatibilityTest {
  @TempDir Path directory;

  @ParameterizedTest
  @MethodSource("dev.cairn.release.Build#releases")
  void nothingBreaksAProgramWrittenForARelease(Build release) throws Exception {
    assertThat(Breaks.between(release, Build.today(directory)))
        .as("source or binary breaks against %s", release)
        .isEmpty();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          public interface A {} | public interface A { void m(); }
          public interface A {} | public interface A extends Runnable {}
          public interface A {} | public interface A extends B {} interface B { void m(); }
          public interface A extends B {} interface B {} | public interface A extends B {} interface B { void m(); }
          public interface A { default void m() {} } | public interface A { void m(); }
          public interface A {} | public sealed interface A {} final class B implements A {}
          public sealed interface A { non-sealed interface B extends A {} } | public sealed interface A { void m(); non-sealed interface B extends A {} }
          public sealed interface A { void m(); } enum B implements A { C; public void m() {} } | public sealed interface A {} enum B implements A {}
          public interface A extends Runnable {} | public interface A {}
          public interface A { void m() throws Exception; } | public interface A { void m(); }
          public interface A { void m(); } | public interface A { void m() throws Exception; }
          public interface A { List<String> m(); } | public interface A { List<Long> m(); }
          public interface A { void m(List<String> a); } | public interface A { void m(List<Long> a); }
          public interface A { List<List<String>> m(); } | public interface A { List<List<Long>> m(); }
          public interface A { void m(int... a); } | public interface A { void m(int[] a); }
          public interface A { int m(); } | public interface A { long m(); }
          public interface A<T> {} | public interface A<T, U> {}
          public interface A<T> {} | public interface A<T extends Number> {}
          public interface A extends List<String> {} | public interface A extends List<Long> {}
          public abstract class A {} | public abstract class A { protected abstract void m(); }
          public abstract class A {} | public abstract class A { abstract void m(); }
          public abstract class A {} | public abstract class A implements Runnable {}
          public abstract class A {} | public abstract class A extends B {} abstract class B { public abstract void m(); }
          public class A {} | class A {}
          public class A {} | class B {}
          public class A {} | public final class A {}
          public class A {} | public abstract class A {}
          public class A {} | public class A { private A() {} }
          public class A {} | public class A { public A() throws Exception {} }
          public class A { protected void m() {} } | public class A {}
          public class A { public void m() {} } | public class A { public final void m() {} }
          public class A { protected void m() {} } | public class A { public void m() {} }
          public class A { public static int f; } | public class A {}
          public class A extends java.io.IOException {} | public class A extends Exception {}
          public enum A { B, C } | public enum A { B }
          """)
  void aBreakIsFound(String before, String after) throws Exception {
    assertThat(breaks("example", before, after)).isNotEmpty();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          example | public interface A {} | public interface A { default void m() {} static void n() {} }
          example | public sealed interface A {} enum B implements A {} | public sealed interface A { void m(); } enum B implements A { C; public void m() {} }
          example | public final class A {} | public final class A implements Runnable { public void run() {} }
          example | public class A {} | public class A { public void m() {} public interface B { void n(); } }
          example | public class A { void m() {} } | public class A {}
          example | public class A { A(int a) {} } | public class A { A(long a) {} }
          example | public class A { int f; private int m() { return 0; } } | public class A { static final long f = 0; private static void m() {} }
          example | public final class A { A() {} } | public final class A { public A() throws Exception {} }
          example | class A { public interface B {} } | class A {}
          example.internal | public interface A {} | public interface A { void m(); }
          example.internal.io | public class A {} | class B {}
          """)
  void aHarmlessChangeIsAllowed(String packageName, String before, String after) throws Exception {
    assertThat(breaks(packageName, before, after)).isEmpty();
  }

  private List<String> breaks(String packageName, String before, String after) throws Exception {
    return Breaks.between(build("1", packageName, before), build("2", packageName, after));
  }

  private Build build(String version, String packageName, String code) throws IOException {
    Path classes = Files.createDirectory(directory.resolve(version));
    Path source =
        Files.writeString(
            classes.resolve("A.java"), "package " + packageName + "; import java.util.*; " + code);
    Build.tool("javac", "--release", 17, "-proc:none", "-cp", classes, "-d", classes, source);
    return new Build(
        version, Map.of("example", Build.pack(classes, directory.resolve(version + ".jar"))));
  }
}
