package dev.cairn.cli.internal;

import java.io.IOException;
import java.nio.file.FileSystems;
import java.nio.file.Path;
import java.nio.file.PathMatcher;
import java.util.Collection;
import java.util.List;
import java.util.function.Function;
import java.util.function.Predicate;

/** Patterns as a shell has them. */
final class Globs {
  private static final int MOST_LISTED = 20;

  private Globs() {}

  /** Matches files, at any depth if the glob has no slash, and all that a directory holds. */
  static Predicate<String> ofFiles(String glob) {
    PathMatcher matcher =
        FileSystems.getDefault().getPathMatcher("glob:" + glob.replaceAll("^\\./|/$", ""));
    return name -> {
      for (Path path = Path.of(name); path != null; path = path.getParent()) {
        if (matcher.matches(path)
            || matcher.matches(path.getFileName())
            || matcher.matches(Path.of(".").resolve(path))) {
          return true;
        }
      }
      return false;
    };
  }

  /**
   * Also matches a file by its name without the extension, so that one word serves for every
   * trainer.
   */
  static Predicate<String> ofFilesOrStems(String glob) {
    Predicate<String> matches = ofFiles(glob);
    return matches.or(
        name -> matches.test(name.replaceFirst("(?<=[^/])\\.(pt|pth|bin|ckpt|pkl)$", "")));
  }

  /** Matches names that are no paths. {@code *} and {@code ?} match dots and slashes too. */
  static Predicate<String> ofNames(String glob) {
    PathMatcher matcher =
        FileSystems.getDefault().getPathMatcher("glob:" + glob.replace('/', '\u0001'));
    return name -> matcher.matches(Path.of(name.replace('/', '\u0001').replace('\0', '\u0002')));
  }

  /**
   * Returns what matches any of the globs. One that matches nothing is most likely mistyped.
   *
   * @throws IOException if a glob matches none of the names
   */
  static Predicate<String> anyOf(
      List<String> globs,
      Function<String, Predicate<String>> kind,
      Collection<String> names,
      Object place)
      throws IOException {
    List<Predicate<String>> filters = globs.stream().map(kind).toList();
    for (int i = 0; i < globs.size(); i++) {
      if (names.stream().noneMatch(filters.get(i))) {
        throw new IOException(
            "Nothing in %s matches %s. It has %s%s"
                .formatted(
                    place,
                    globs.get(i),
                    String.join(", ", names.stream().sorted().limit(MOST_LISTED).toList()),
                    names.size() > MOST_LISTED ? " and more" : ""));
      }
    }
    return filters.stream().reduce(Predicate::or).orElse(name -> true);
  }
}
