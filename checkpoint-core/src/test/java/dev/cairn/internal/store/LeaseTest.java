package dev.cairn.internal.store;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.spi.Backend;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.nio.file.AccessDeniedException;
import java.nio.file.Path;
import java.time.Clock;
import java.util.Collection;
import java.util.HashSet;
import java.util.Set;
import org.junit.jupiter.api.Test;

/** A renewal comes once a minute, so this calls it from inside. */
class LeaseTest {
  private final Set<Object> blobs = new HashSet<>();
  private boolean deletes;

  @Test
  void aStoreThatDeletesNothingGetsOnlySoManyRenewals() throws IOException {
    InvocationHandler store =
        (proxy, method, arguments) ->
            switch (method.getName()) {
              case "createIfAbsent" -> blobs.add(arguments[0]);
              case "delete" -> {
                if (!deletes) {
                  throw new AccessDeniedException("locked");
                }
                yield blobs.removeAll(Set.copyOf((Collection<?>) arguments[0]));
              }
              case "parallelism" -> 1;
              default -> "store";
            };
    Backend backend =
        (Backend)
            Proxy.newProxyInstance(
                getClass().getClassLoader(), new Class<?>[] {Backend.class}, store);
    try (OpenStore open = new OpenStore(backend, () -> Path.of(""), null, Clock.systemUTC());
        Lease lease = Leases.ofWriters(open, "job").take("1")) {
      for (int minute = 0; minute < 100; minute++) {
        lease.renewOnce();
      }
      assertThat(blobs).hasSize(30);
      Set<Object> old = Set.copyOf(blobs);

      deletes = true;
      lease.renewOnce();
      assertThat(blobs).hasSize(2).anyMatch(key -> !old.contains(key));
    }
    assertThat(blobs).isEmpty();
  }
}
