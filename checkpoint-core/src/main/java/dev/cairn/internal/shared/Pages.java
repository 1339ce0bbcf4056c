package dev.cairn.internal.shared;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A listing that an object store sends in pages. Each page is a request of its own, so that a
 * failure does not start the listing again.
 *
 * @param request fetches one page
 * @param hasNext says whether another page follows this one
 */
public record Pages<P>(Request<P> request, Predicate<P> hasNext) {
  /** Fetches the page after another, or the first if that is null. */
  public interface Request<P> {
    P after(@Nullable P previous) throws IOException;
  }

  /** Returns whether a page's token leads on. Some servers end with an empty one. */
  public static boolean leadsOn(@Nullable String token) {
    return token != null && !token.isEmpty();
  }

  /** Lists until the end, or until there are more entries than the limit. */
  public <T> List<T> list(int limit, Function<P, Stream<T>> entries) throws IOException {
    List<T> found = new ArrayList<>();
    P page = null;
    do {
      page = request.after(page);
      entries.apply(page).forEach(found::add);
    } while (hasNext.test(page) && found.size() <= limit);
    return found;
  }
}
