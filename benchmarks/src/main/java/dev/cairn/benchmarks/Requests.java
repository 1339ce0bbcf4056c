package dev.cairn.benchmarks;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.Backend;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.LongAdder;

/** Counts the requests that an object store would get, and can make each take a while. */
final class Requests {
  private static final int NAMES_PER_REQUEST = 1_000;

  final LongAdder count = new LongAdder();
  final LongAdder reads = new LongAdder();
  final LongAdder names = new LongAdder();

  /** Returns a view of a backend, with as many transfers at once as S3 and GCS have. */
  Backend through(Backend backend, int millis) {
    InvocationHandler handler =
        (proxy, method, arguments) -> {
          String call = method.getName();
          if (call.equals("parallelism")) {
            return 16;
          }
          boolean remote =
              !Set.of("location", "localPath", "sync", "caveats", "close").contains(call);
          Thread.sleep(remote ? millis / 2 : 0);
          try {
            Object result = method.invoke(backend, arguments);
            Object listed =
                result instanceof Optional<?> some && some.isPresent() ? some.get() : result;
            int entries = listed instanceof List<?> list ? list.size() : 0;
            int further =
                (Math.max(
                            entries,
                            call.equals("delete") ? ((Collection<?>) arguments[0]).size() : 0)
                        - 1)
                    / NAMES_PER_REQUEST;
            names.add(entries);
            count.add(further);
            Thread.sleep((long) further * millis);
            return result;
          } catch (InvocationTargetException e) {
            throw requireNonNull(e.getCause());
          } finally {
            count.add(remote ? 1 : 0);
            reads.add(call.equals("read") ? 1 : 0);
            Thread.sleep(remote ? millis / 2 : 0);
          }
        };
    return (Backend)
        Proxy.newProxyInstance(
            Backend.class.getClassLoader(), new Class<?>[] {Backend.class}, handler);
  }

  void reset() {
    List.of(count, reads, names).forEach(LongAdder::reset);
  }
}
