package dev.cairn.testkit;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.cairn.StorageManager;
import java.io.IOException;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;

/**
 * Gives each test a fresh, empty {@link StorageManager} in memory, and fails a test that leaves a
 * stream open. A {@link FaultyBackend} parameter is the view that the manager works through.
 *
 * <pre>{@code
 * @ExtendWith(StorageExtension.class)
 * class TrainingTest {
 *   @Test
 *   void resumes(StorageManager storage) { ... }
 * }
 * }</pre>
 */
public final class StorageExtension implements ParameterResolver, AfterEachCallback {
  private static final ExtensionContext.Namespace NAMESPACE =
      ExtensionContext.Namespace.create(StorageExtension.class);

  private static final class Fixture {
    final InMemoryBackend memory = new InMemoryBackend();
    final FaultyBackend faults = FaultyBackend.over(memory);
    final StorageManager storage = StorageManager.of(faults);
  }

  /** Called by JUnit. */
  public StorageExtension() {}

  @Override
  public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
    Class<?> type = parameter.getParameter().getType();
    return context.getTestMethod().isPresent()
        && (type == StorageManager.class || type == FaultyBackend.class);
  }

  @Override
  public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
    ExtensionContext.Store store = context.getStore(NAMESPACE);
    Fixture fixture = store.get(Fixture.class, Fixture.class);
    if (fixture == null) {
      fixture = new Fixture();
      store.put(Fixture.class, fixture);
    }
    return parameter.getParameter().getType() == StorageManager.class
        ? fixture.storage
        : fixture.faults;
  }

  @Override
  public void afterEach(ExtensionContext context) throws IOException {
    Fixture fixture = context.getStore(NAMESPACE).remove(Fixture.class, Fixture.class);
    if (fixture != null) {
      fixture.storage.close();
      assertEquals(0, fixture.memory.openHandles(), "streams that the test left open");
    }
  }
}
